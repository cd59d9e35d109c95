//! Rust values that Python holds as capsules.

use std::ffi::CStr;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spillring_cli::{Query, Session};

/// A type whose capsules have a name that no other type's have.
pub(crate) trait Named: Clone + Send + Sync + 'static {
    const NAME: &CStr;
}

impl Named for Arc<Session> {
    const NAME: &CStr = c"spillring.session";
}

impl Named for Query {
    const NAME: &CStr = c"spillring.query";
}

pub(crate) struct Handle<T>(pub(crate) T);

pub(crate) type SessionHandle = Handle<Arc<Session>>;
pub(crate) type QueryHandle = Handle<Query>;

impl<'py, T: Named> IntoPyObject<'py> for Handle<T> {
    type Target = PyCapsule;
    type Output = Bound<'py, PyCapsule>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyCapsule::new_with_value(py, self.0, T::NAME)
    }
}

impl<'py, T: Named> FromPyObject<'_, 'py> for Handle<T> {
    type Error = PyErr;

    #[allow(unsafe_code)]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let value = object.cast::<PyCapsule>()?.pointer_checked(Some(T::NAME))?;
        // SAFETY: `into_pyobject` made the capsule of this name from a `T`, and it is borrowed.
        Ok(Self(unsafe { value.cast::<T>().as_ref() }.clone()))
    }
}
