//! The terminal form, through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes};

const PROMPT: &str = "hcadiag> ";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP_ARROW: &str = "\x1b[A";

struct Terminal {
    child: Child,
    master: File,
    /// What has been shown, and not yet looked for.
    screen: String,
}

impl Terminal {
    fn start(arguments: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        // Ctrl-C becomes a signal only on the controlling terminal.
        let mut command = Command::new("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_hcadiag"), "shell"]).args(arguments.split(' '));
        command.env("TERM", "xterm").env("NO_COLOR", "1");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        Self { child: command.spawn().unwrap(), master: master.into(), screen: String::new() }
    }

    fn sees(&mut self, text: &str) -> &mut Self {
        while !self.screen.contains(text) {
            let mut waiting = [PollFd::new(&self.master, PollFlags::IN)];
            let ready = poll(&mut waiting, Some(&Timespec { tv_sec: 60, tv_nsec: 0 })).unwrap();
            let mut bytes = [0; 4096];
            let count = if ready == 0 { 0 } else { self.master.read(&mut bytes).unwrap_or(0) };
            assert!(count > 0, "no {text:?} in {:?}", self.screen);
            self.screen += &String::from_utf8_lossy(&bytes[..count]);
        }
        self.screen = self.screen.split_once(text).unwrap().1.to_owned();
        self
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Until its user time, the 14th field of its `stat`, has grown by ten ticks.
    fn wait_until_busy(&self) {
        let ticks = || -> u64 {
            let times = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
            times.split(' ').nth(13).unwrap().parse().unwrap()
        };
        let before = ticks();
        while ticks() < before + 10 {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    /// Types at the next prompt, and looks for the answer.
    fn asks(&mut self, keys: &str, answer: &str) -> &mut Self {
        self.sees(PROMPT).types(keys).sees(answer)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().unwrap();
    }
}

#[test]
fn a_person_completes_errs_interrupts_and_leaves() {
    let mut terminal = Terminal::start("model:cx4lx");
    terminal.asks("up\r", "init-hca");
    terminal.asks("domain = alloc_pd\r", "pd = 0x");
    terminal.asks("query_mk\tmkey_in\t$dom\t", "$domain.pd").types("\r").sees("status 0x5");
    terminal.asks("hea\t\r", "ok    health");
    terminal.asks("CREATE_MKEY pdd=1\r", "has no field pdd; the nearest is pd");
    terminal.asks(&format!("{UP_ARROW}\r"), "has no field pdd");
    terminal.asks("half a line", "half a line").types(CTRL_C).sees("\n");

    terminal.asks("repeat 1000000000000 NOP\r", "\n");
    terminal.wait_until_busy();
    terminal.types(CTRL_C).sees("succeeded");
    terminal.asks("DEALLOC_PD pd=$domain.pd\r", "status 0x0");
    terminal.asks(CTRL_D, "all memory unmapped").sees("the card did not fail");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_signal_at_the_prompt_tears_down_and_leaves_the_terminal_usable() {
    let mut terminal = Terminal::start("model:sinai");
    terminal.asks("up\r", "init-hca").sees(PROMPT);
    let pid = rustix::process::Pid::from_child(&terminal.child);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    terminal.sees("all memory unmapped");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(143));
    assert!(termios::tcgetattr(&terminal.master).unwrap().local_modes.contains(LocalModes::ECHO));
}
