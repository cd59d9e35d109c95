# An image with the spillring command and the Python package. See docs/containers.md.

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && python3 -m venv /opt/maturin \
    && /opt/maturin/bin/pip install 'maturin>=1.9.4,<2'
WORKDIR /source
COPY . .
RUN /opt/maturin/bin/maturin build --release --out /wheels

FROM python:3.13-slim-bookworm
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir --no-index /wheels/*.whl
WORKDIR /data
CMD ["spillring", "--help"]
