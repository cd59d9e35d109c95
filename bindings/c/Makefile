# make                     builds the static and the shared library
# make install PREFIX=DIR  installs them with the headers and the pkg-config file
# make check               installs a debug build under target/, and runs the tests against that
# make header              generates include/spillring.h again, with cbindgen
# make check-header        fails if that would change it

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CBINDGEN ?= cbindgen
CARGO_TARGET_DIR ?= $(CURDIR)/../../target

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
BUILT := $(abspath $(CARGO_TARGET_DIR))/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
STAGE := $(abspath $(CARGO_TARGET_DIR))/c-check
ROOT := $(DESTDIR)$(PREFIX)

.PHONY: all install check header check-header

all:
	$(CARGO) build --locked -p spillring-c --profile $(PROFILE)

install: all
	install -Dm644 -t $(ROOT)/include include/spillring.h include/spillring.hpp
	install -Dm644 $(BUILT)/libspillring_c.a $(ROOT)/lib/libspillring.a
	install -Dm755 $(BUILT)/libspillring_c.so $(ROOT)/lib/libspillring.so.0
	ln -sf libspillring.so.0 $(ROOT)/lib/libspillring.so
	install -d $(ROOT)/lib/pkgconfig
	sed 's|@PREFIX@|$(abspath $(PREFIX))|; s|@VERSION@|$(VERSION)|' spillring.pc.in \
	  > $(ROOT)/lib/pkgconfig/spillring.pc

GENERATE := $(CBINDGEN) --quiet --config cbindgen.toml src/lib.rs

header:
	$(GENERATE) --output include/spillring.h

check-header:
	$(GENERATE) | diff -u include/spillring.h -

FLAGS := -O1 -g -Wall -Wextra -Wpedantic -Werror -pthread
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
PKG_CONFIG := PKG_CONFIG_PATH=$(STAGE)/lib/pkgconfig pkg-config
SHARED := $$($(PKG_CONFIG) --cflags --libs spillring) -Wl,-rpath,$(STAGE)/lib
STATIC := $$($(PKG_CONFIG) --cflags --libs --static spillring | sed 's/-lspillring/-l:libspillring.a/')

check:
	$(MAKE) install PROFILE=dev PREFIX=$(STAGE) DESTDIR=
	$(CC) -std=c11 $(FLAGS) tests/*.c $(STATIC) -o $(STAGE)/c-static
	$(CC) -std=c11 $(FLAGS) $(SANITIZE) tests/*.c $(SHARED) -o $(STAGE)/c-sanitized
	$(CXX) -std=c++17 $(FLAGS) $(SANITIZE) tests/wrappers.cpp $(SHARED) -o $(STAGE)/cpp-sanitized
	$(CXX) -std=c++17 $(FLAGS) examples/window.cpp $(SHARED) -o $(STAGE)/window
	$(STAGE)/c-static
	$(STAGE)/c-sanitized
	$(STAGE)/cpp-sanitized
	$(STAGE)/window
