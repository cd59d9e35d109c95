//! `doctor`, `calibrate`, completions and help.

use crate::sandbox::Sandbox;

#[test]
fn doctor_reports_the_ring_the_limit_and_each_tier() {
    let tiers =
        "[[tier]]\nname = \"fast\"\npath = \"a\"\n[[tier]]\nname = \"slow\"\npath = \"b\"\n";
    let sandbox = Sandbox::with("c.toml", tiers);
    let report = sandbox.run("doctor --config c.toml -m 64MiB").ok();
    for subject in ["io_uring", "64.00 MiB", "tier fast", "tier slow", "starts"] {
        assert!(report.contains(subject), "no {subject} in {report}");
    }
    assert_eq!(sandbox.files(), ["c.toml"]);
}

#[test]
fn doctor_gives_the_mend_for_what_is_amiss() {
    let sandbox = Sandbox::with("file", "");
    assert!(
        sandbox
            .run("doctor -m 100%")
            .ok()
            .contains("fix: lower --memory-limit")
    );
    let ran = sandbox.run("doctor --spill-dir file/spill");
    assert!(ran.stdout.contains("fix: name a folder"), "{ran:?}");
    ran.fails(2, &["file/spill"]);
}

#[test]
fn calibrate_prints_a_configuration_that_works() {
    let tiers = "[[tier]]\npath = [\"a\", \"b c\"]\ncapacity = \"2GiB\"\n[[tier]]\nkind = \"hdd\"\npath = \"d\"\n";
    let sandbox = Sandbox::with("c.toml", tiers);
    let printed = sandbox
        .run("calibrate --config c.toml --seconds 0.05")
        .noting(&["measuring"]);
    for line in [
        "capacity = \"2GiB\"",
        "kind = \"hdd\"",
        "read_bandwidth = ",
        "write_iops = ",
    ] {
        assert!(printed.contains(line), "no {line} in {printed}");
    }
    sandbox.write("elsewhere/measured.toml", printed);
    sandbox
        .sql(
            "--config elsewhere/measured.toml --stats s.json",
            "select 1",
        )
        .ok();
    assert_eq!(sandbox.json("s.json")["tiers"][1]["name"], "hdd");
    assert_eq!(
        sandbox.files(),
        ["c.toml", "elsewhere/measured.toml", "s.json"]
    );
}

#[test]
fn completions_and_help_cover_the_flags() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            sandbox
                .run(&format!("completions {shell}"))
                .ok()
                .contains("memory-limit")
        );
    }
    for command in ["", "sql", "doctor", "calibrate"] {
        assert!(
            sandbox
                .run(&format!("{command} --help"))
                .ok()
                .contains("Examples:")
        );
    }
}
