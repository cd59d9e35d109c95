//! `spillring._native`: the engine behind the Python package's `Connection` and `Result`.
//!
//! The module is a flat list of functions, whose types `_native.pyi` gives. Sessions and queries
//! cross to Python as capsules, and the classes around them are written in Python.
//!
//! Invariants:
//! 1. No thread waits for the engine while it holds the GIL, because the engine may need the GIL to
//!    read a table that Python produces.
//! 2. Statements are planned and run on a thread of their own (`job`), so the calling thread is free
//!    to handle Ctrl-C, and needs no deep stack.
//! 3. Loading the module starts no thread and changes no setting of the process.

mod error;
mod export;
mod flags;
mod handle;
mod job;
mod query;
mod session;
mod stream_table;

use std::ffi::OsString;
use std::ptr;

use pyo3::prelude::*;
use pyo3::types::PyCFunction;
use pyo3::{IntoPyObjectExt, ffi};

/// Runs the `spillring` command, and returns its exit status.
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
    Ok(py.detach(|| spillring_cli::run_command(arguments)))
}

fn add_functions(module: &Bound<'_, PyAny>) -> PyResult<()> {
    /// Adds each function under its own name, with positional parameters.
    macro_rules! add {
        ($($parent:ident::$function:ident($($parameter:ident),*);)*) => {$(
            let function = PyCFunction::new_closure(module.py(), None, None, |arguments, _| {
                let py = arguments.py();
                let ($($parameter,)*) = arguments.extract()?;
                $parent::$function(py, $($parameter),*)?.into_py_any(py)
            });
            module.setattr(stringify!($function), function?)?;
        )*};
    }
    add! {
        self::run_command(arguments);
        session::connect(flags, threads);
        session::register_files(session, flags, display);
        session::register_collection(session, name, source, rows);
        session::register_stream(session, name, source, keep);
        session::register_query(session, name, query);
        session::sql(session, script, parameters, display);
        session::stats_json(session);
        query::columns(query);
        query::is_plan(query);
        query::stream(session, query, display);
        query::write(session, query, flags, display);
        query::head(session, query, rows, display);
        stream_table::stop_reading(wait_seconds);
    }
    module.setattr("__version__", env!("CARGO_PKG_VERSION"))
}

/// The entry point that Python calls on import.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn PyInit__native() -> *mut ffi::PyObject {
    let definition = Box::leak(Box::new(ffi::PyModuleDef {
        m_base: ffi::PyModuleDef_HEAD_INIT,
        m_name: c"spillring._native".as_ptr(),
        m_doc: ptr::null(),
        m_size: -1,
        m_methods: ptr::null_mut(),
        m_slots: ptr::null_mut(),
        m_traverse: None,
        m_clear: None,
        m_free: None,
    }));
    Python::attach(|py| {
        // SAFETY: the definition is never freed, and the call returns a new reference or NULL.
        let module = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyModule_Create(definition)) };
        match module.and_then(|module| add_functions(&module).map(|()| module)) {
            Ok(module) => module.into_ptr(),
            Err(error) => {
                error.restore(py);
                ptr::null_mut()
            }
        }
    })
}
