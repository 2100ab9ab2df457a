//! `--jsonl`, as a program uses it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{fed, step_detail};
use crate::support::{SCHEMA, command};

struct Program {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Program {
    fn start(arguments: &str) -> Self {
        let mut command = command(&format!("shell --jsonl {arguments}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn ask(&mut self, line: &str) -> Value {
        self.send(line);
        serde_json::from_str(&self.answers.next().unwrap().unwrap()).unwrap()
    }

    /// Its exit status and its last line, once something has ended it.
    fn ending(mut self) -> (i32, Value) {
        let report = serde_json::from_str(&self.answers.last().unwrap().unwrap()).unwrap();
        assert!(SCHEMA.is_valid(&report), "{report}");
        assert!(step_detail(&report, "release").contains("all memory unmapped"), "{report}");
        (self.child.wait().unwrap().code().unwrap(), report)
    }

    fn end(mut self) -> (i32, Value) {
        self.child.stdin.take();
        self.ending()
    }
}

#[test]
fn each_line_gets_one_object_and_no_mistake_ends_it() {
    let mut program = Program::start("model:cx4lx");
    assert_eq!(program.ask("NOP")["error"], "the card is down; `up` brings it up");
    assert_eq!(program.ask("up")["ok"], true);
    assert_eq!(program.ask(" # nothing"), json!({"line": 3, "ok": true}));
    let made = program.ask("pd = ALLOC_PD");
    let keys = Vec::from_iter(made.as_object().unwrap().keys());
    assert_eq!(keys, ["line", "ok", "status", "fields", "duration_ns"]);
    assert_eq!(program.ask(&format!("DEALLOC_PD pd={}", made["fields"]["pd"]))["ok"], true);
    let refused = program.ask("DEALLOC_PD pd=$pd.pd");
    let keys = Vec::from_iter(refused.as_object().unwrap().keys());
    assert_eq!(keys, ["line", "ok", "status", "syndrome", "duration_ns"]);
    assert_eq!((&refused["ok"], &refused["status"]), (&false.into(), &5.into()));
    let error = "CREATE_MKEY has no field pdd; the nearest is pd";
    assert_eq!(program.ask("CREATE_MKEY pdd=1"), json!({"line": 7, "ok": false, "error": error}));
    assert_eq!(program.ask("repeat 10 NOP")["count"], 10);
    let help = program.ask("help dealloc_pd")["text"].to_string();
    assert!(help.split("\",").any(|row| row.contains(" pd ") && row.contains("24 bits")), "{help}");
    let (status, report) = program.end();
    assert_eq!((status, &report["findings"]), (0, &json!([])));
}

#[test]
fn the_page_policy_holds_and_its_events_are_kept() {
    let mut program = Program::start("model:cx4lx");
    let many = "repeat 20000 CREATE_MKEY pd=$pd lr=1 length64=1 qpn=0xffffff";
    for line in ["up", "pd = ALLOC_PD", "pages deny"] {
        assert_eq!(program.ask(line)["ok"], true);
    }
    assert_eq!(program.ask(many)["status"], 0xf);
    let denied = program.ask("pages delay 5ms")["fields"].clone();
    assert!(denied["denied"].as_u64().unwrap() > 0, "{denied}");
    assert_eq!(program.ask(many)["count"], 20_000);
    assert!(program.ask("pages")["fields"]["given"].as_u64() > denied["given"].as_u64());
    assert_eq!(program.ask("events")["events"][0]["type"], "PAGE_REQUEST");
    assert_eq!(program.ask("events")["events"], json!([]));
    assert_eq!(program.end().0, 0);
}

#[test]
fn a_health_error_is_told_while_no_line_comes() {
    let mut program = Program::start("model:cx4lx --fault fw-error=NOP");
    program.ask("up");
    assert_eq!(program.ask("NOP")["ok"], true);
    let told = BufReader::new(program.child.stderr.take().unwrap()).lines().next();
    let told = told.unwrap().unwrap();
    let code = program.ask("")["findings"][0]["code"].clone();
    assert!(told.contains(" fw.") && told.contains(code.as_str().unwrap()), "{told}");
    assert_eq!(program.end().1["findings"][0]["code"], code);
}

#[test]
fn a_signal_ends_it_at_rest_and_at_work() {
    for line in ["", "repeat 1000000000000 NOP", "sleep 1h"] {
        let mut program = Program::start("model:cx3");
        program.ask("up");
        program.send(line);
        kill_process(Pid::from_child(&program.child), Signal::TERM).unwrap();
        let (status, report) = program.ending();
        assert_eq!((status, &report["findings"]), (143, &json!([])), "{line}");
    }
}

#[test]
fn a_reader_that_goes_away_ends_it_with_a_teardown() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let mut program = Program::start(&format!("model:cx4lx --trace {}", trace.path().display()));
    program.ask("up");
    let Program { mut child, answers } = program;
    drop(answers);
    let input = child.stdin.take().unwrap();
    writeln!(&input, "NOP").unwrap();
    assert!(child.wait().unwrap().code().is_some_and(|status| status != 101));
    assert!(std::fs::read_to_string(trace).unwrap().contains("DISABLE_HCA"));
}

#[test]
fn a_line_that_is_too_long_or_no_text_is_one_mistake() {
    let input = [b"up\n", &vec![b'N'; 1 << 20][..], b"\n\xff\x00\x1b\nNOP"].concat();
    let run = fed("shell model:cx4lx --jsonl", input);
    let lines = Vec::from_iter(run.stdout.lines().map(|it| it.parse::<Value>().unwrap()));
    assert_eq!(
        Vec::from_iter(lines[..4].iter().map(|it| it["ok"].clone())),
        [true, false, false, true]
    );
    assert_eq!((lines.len(), &lines[1]["error"]), (5, &"a line has at most 256 KiB".into()));
}

#[test]
fn an_endless_line_ends_it() {
    let mut command = command("shell model:cx4lx --jsonl");
    let output = command.stdin(std::fs::File::open("/dev/zero").unwrap()).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("a line has at most"));
}
