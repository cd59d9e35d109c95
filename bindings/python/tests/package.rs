//! Loads the native module in Python, with no other package. The rest of the tests are for pytest.

use std::process::Command;

const SCRIPT: &str = r#"
import importlib.util, sys
spec = importlib.util.spec_from_file_location("spillring._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
import spillring
print(spillring.connect("16MiB").sql("select sum(value) + $1 as total from range(10)", [5]))
"#;

#[test]
fn python_runs_a_query_with_only_its_standard_library() {
    // Cargo builds the library beside this test.
    let library = std::env::current_exe()
        .unwrap()
        .with_file_name("libspillring_python.so");
    let ran = Command::new("python3")
        .args(["-B", "-S", "-c", SCRIPT])
        .arg(library)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .expect("python3 is on the path");
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
    let printed = String::from_utf8_lossy(&ran.stdout);
    assert_eq!(printed, "total\nInt64\n-----\n50\n(1 row)\n");
}
