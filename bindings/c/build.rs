//! Gives the shared library the name that `make install` gives its file.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libspillring.so.0");
    // The threads that run callbacks last as long as the process, so `dlclose` must keep their code.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
