//! `--junit`, `--html`, and what is generated from the program's definitions.

use std::fs;

use crate::support::{Run, command, hcadiag};

/// Runs in a new folder that holds `log`, and gives the file `out` too.
fn written(arguments: &str, log: &str) -> (Run, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log"), log).unwrap();
    let run = command(arguments).current_dir(&folder).output().unwrap().into();
    (run, fs::read_to_string(folder.path().join("out")).unwrap())
}

#[test]
fn junit_fails_exactly_when_the_run_does() {
    let (_, clean) = written("check model:cx4lx --junit out", "");
    assert!(
        clean.contains(r#"failures="0" errors="0""#)
            && clean.contains(r#"<testcase name="init-hca""#),
        "{clean}"
    );
    assert!(clean.contains(r#"<property name="simulated" value="true"/>"#));

    let (run, failed) = written("check model:cx4lx --junit out --fault cmd-fail=INIT_HCA:1", "");
    assert_eq!(run.status, 1);
    assert!(failed.contains(r#"type="cmd.failed""#) && failed.contains("<skipped"), "{failed}");

    let (run, unable) = written("check ffff:ff:1f.7 --junit out", "");
    assert!(run.status == 3 && unable.contains(r#"errors="1""#), "{unable}");
}

#[test]
fn the_page_has_each_picture_and_loads_nothing() {
    for (arguments, parts) in [
        (
            "irq model:sinai --count 1",
            &["Interrupts by vector and CPU", "Context tables", "<h2>Steps"][..],
        ),
        (
            "irq model:cx4lx --vectors 3 --count 2",
            &["Interrupt routes", r#"vector 3</td><td class="muted">unknown<"#, ">2 of 2<"],
        ),
        ("mkey fill model:cx4lx --max 5000", &["<polyline", "Memory mapped"]),
    ] {
        let (_, page) = written(&format!("{arguments} --html out"), "");
        parts
            .iter()
            .chain(&["(simulated)", "Verdict: "])
            .for_each(|part| assert!(page.contains(part), "{arguments}: no {part}"));
        ["<script", "src=", "href=", "url(", "NaN", "\x1b"]
            .iter()
            .for_each(|part| assert!(!page.contains(part), "{arguments}: {part}"));
    }
}

#[test]
fn tables_are_drawn_to_scale() {
    // Of the 631408 KB in the kernel's log of this card, UARC takes the first 512 MiB and MTT the next 64.
    let (_, page) = written("icm model:sinai --profile mcg-entry-size=64 --html out", "");
    assert!(
        page.contains("left:0.000%;width:83.035%") && page.contains("left:83.035%;width:10.379%")
    );
}

#[test]
fn text_from_a_log_stays_text() {
    let log = "mlx5_core 0000:01:00.0: <script>alert(1)</script> & ]]> \x07 failed\n";
    for format in ["html", "junit"] {
        let (_, file) = written(&format!("explain log --{format} out"), log);
        assert!(
            file.contains("&lt;script&gt;") && !file.contains("<script") && !file.contains('\x07'),
            "{file}"
        );
    }
}

/// The production `Char` of XML 1.0 ends at U+FFFD in that plane.
#[test]
fn what_xml_cannot_hold_is_spelled_out() {
    let scenario = "version = 1\nname = \"a\\uFFFF\\uFFFEb\"\n[[step]]\nrun = 'info'\nname = \"\\uFFFF\"\n\
        expect = { psid = \"\\uFFFE\" }\n";
    for format in ["--junit", "--html"] {
        let (run, file) = written(&format!("run log model:cx3 {format} out"), scenario);
        assert_eq!(run.status, 1, "{}", run.stderr);
        assert!(file.contains(r"a\u{ffff}\u{fffe}b") && !file.contains(['\u{fffe}', '\u{ffff}']));
    }
}

#[test]
fn a_file_that_cannot_be_written_is_found_before_the_run() {
    for option in ["--junit /no/such/folder/out", "--html /", "--junit /dev/null --html /dev/null"]
    {
        let run = hcadiag(&format!("check model:cx4lx -v {option}"));
        assert_eq!(
            (run.status, run.stdout.as_str(), run.stderr.lines().count()),
            (2, "", 1),
            "{option}: {}",
            run.stderr
        );
    }
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in.toml");
    fs::write(&input, "precious").unwrap();
    for arguments in [
        "explain in.toml --html ./in.toml",
        "--junit in.toml explain",
        "run in.toml model:cx4 --junit in.toml",
        "check model:in.toml --trace in.toml",
        "info model:in.toml --export-card in.toml",
        "check model:cx4 --html new --trace ./new",
    ] {
        let stdin = fs::File::open(if arguments.ends_with("explain") {
            input.as_path()
        } else {
            "/dev/null".as_ref()
        })
        .unwrap();
        let run = Run::from(command(arguments).current_dir(&folder).stdin(stdin).output().unwrap());
        assert!(
            run.status == 2 && run.stderr.contains("choose another name"),
            "{arguments}: {}",
            run.stderr
        );
    }
    assert_eq!(fs::read_to_string(&input).unwrap(), "precious");
}

#[test]
fn a_file_that_fails_later_costs_neither_the_report_nor_its_exit_status() {
    for option in ["--html", "--junit", "--export-card"] {
        let run = hcadiag(&format!("info model:cx4lx --json {option} /dev/full"));
        assert_eq!((run.status, run.codes()), (1, vec!["output.lost".to_owned()]), "{option}");
    }
}

#[test]
fn a_report_that_cannot_be_printed_is_an_error_and_no_wrong_usage() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let run = Run::from(command("check model:cx4lx").stdout(full).output().unwrap());
    assert!(run.status == 1 && run.stderr.contains("standard output"), "{}", run.stderr);
}

#[test]
fn no_output_replaces_the_file_that_standard_output_goes_to() {
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "earlier").unwrap();
    for output in [log.path(), "/dev/stdout".as_ref()] {
        let appending = fs::File::options().append(true).open(&log).unwrap();
        let run = command("check model:cx4lx --junit").arg(output).stdout(appending).output();
        assert_eq!(Run::from(run.unwrap()).status, 2);
        assert_eq!(fs::read_to_string(&log).unwrap(), "earlier");
    }
}

#[test]
fn completions_and_the_man_page_know_every_level() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            hcadiag(&format!("completions {shell}")).stdout.contains("expect-at-least"),
            "{shell}"
        );
    }
    let page = hcadiag("man").stdout;
    [".TH hcadiag 1", ".SH \"HCADIAG MKEY FILL\"", "irq.not\\-delivered"]
        .iter()
        .for_each(|part| assert!(page.contains(part), "{part}"));
}
