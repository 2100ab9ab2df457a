//! The gateway on a model's config space, with a host that fails and other users beside it.

use std::cell::Cell;

use hcadiag_model::{Card, Faults, Model};
use hw_defs::gateway::ICMD_SEMAPHORE;
use hw_defs::mlx5::Register;

use super::*;

const BASE: u16 = 0xc0;
const TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Signal,
    FailsAndDoesNothing,
    FailsAfterItsWork,
}

struct Host {
    model: Model,
    cancel: Cancel,
    accesses: Cell<u32>,
    mishap: Cell<Option<(u32, Mishap)>>,
}

impl Host {
    fn new(faults: &[&str]) -> Self {
        let card = Card::load("cx4lx").unwrap();
        let faults = Faults::parse(&card, &Vec::from_iter(faults.iter().map(|it| it.to_string())));
        let model = Model::start(&card, faults.unwrap()).unwrap();
        Self { model, cancel: Cancel::default(), accesses: Cell::new(0), mishap: Cell::new(None) }
    }

    fn access<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let nth = self.accesses.replace(self.accesses.get() + 1);
        match self.mishap.get().filter(|(at, _)| *at == nth).map(|(_, mishap)| mishap) {
            Some(Mishap::Signal) => self.cancel.request(2),
            Some(Mishap::FailsAndDoesNothing) => return Err(io::ErrorKind::Other.into()),
            Some(Mishap::FailsAfterItsWork) => {
                return Err(io::ErrorKind::Other.into()).inspect_err(|_| drop(work()));
            }
            None => {}
        }
        Ok(work())
    }

    fn temperature(&self) -> Result<crate::driver::RegisterAnswer> {
        Gateway::open(self, None, &self.cancel)?.read_register(Register::MTMP, &[0; 32], TIMEOUT)
    }

    /// By the steps of `pci_vsc.c`: gives what ICMD's semaphore reads after this write to it.
    fn icmd_semaphore(&self, write: Option<u32>) -> u32 {
        self.mishap.set(None);
        assert_eq!(self.read32(BASE + 0xc).unwrap(), 0, "the gateway's semaphore is held");
        let write = write.map(|value| [(0x14, value), (0x10, 1 << 31 | ICMD_SEMAPHORE)]);
        let steps = [(0xc, 77), (0x4, 0xa)].into_iter().chain(write.into_iter().flatten());
        for (offset, value) in steps.chain([(0x10, ICMD_SEMAPHORE), (0xc, 0)]) {
            self.write32(BASE + offset, value).unwrap();
        }
        self.read32(BASE + 0x14).unwrap()
    }
}

impl ConfigSpace for Host {
    fn read32(&self, offset: u16) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.access(|| self.model.config_read(offset.into(), &mut bytes))?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn write32(&self, offset: u16, value: u32) -> io::Result<()> {
        self.access(|| self.model.config_write(offset.into(), &value.to_le_bytes()))
    }
}

#[test]
fn no_signal_and_no_failed_access_at_any_moment_leaves_a_semaphore_held() {
    let sound = Host::new(&[]);
    assert_eq!(sound.temperature().unwrap().unwrap()[6..8], 364_u16.to_be_bytes());
    for at in 0..sound.accesses.get() {
        for mishap in [Mishap::Signal, Mishap::FailsAndDoesNothing, Mishap::FailsAfterItsWork] {
            let host = Host::new(&[]);
            host.mishap.set(Some((at, mishap)));
            let outcome = host.temperature();
            assert_eq!(host.icmd_semaphore(None), 0, "{mishap:?} at {at}: {outcome:?}");
            assert_eq!(host.model.violations().total(), 0, "{mishap:?} at {at}");
        }
    }
}

#[test]
fn another_holders_semaphore_is_left_to_it() {
    let host = Host::new(&[]);
    host.icmd_semaphore(Some(99));
    assert_eq!(
        host.temperature(),
        Err(GatewayFault::Held { lock: GatewayLock::Icmd, owner: Some(99) })
    );
    assert_eq!(host.icmd_semaphore(None), 99);
    host.write32(BASE + 0xc, 5).unwrap();
    assert_eq!(
        host.temperature(),
        Err(GatewayFault::Held { lock: GatewayLock::Gateway, owner: Some(5) })
    );
    assert_eq!(host.read32(BASE + 0xc).unwrap(), 5);
}

#[test]
fn firmware_that_has_stopped_is_given_up_and_not_sent_a_second_command() {
    let host = Host::new(&["fw-stall"]);
    assert_eq!(host.temperature(), Err(GatewayFault::IcmdTimeout(TIMEOUT)));
    assert_eq!(host.temperature(), Err(GatewayFault::IcmdBusy(0x9001)));
    assert_eq!((host.icmd_semaphore(None), host.model.violations().total()), (0, 0));
}

#[test]
fn mstflints_lock_is_waited_for_and_never_made() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cancel) = (folder.path().join("lock"), Cancel::default());
    let lock = || lock_file(path.to_str().unwrap(), &cancel).map(|file| file.is_some());
    assert_eq!((lock(), path.exists()), (Ok(false), false));
    let theirs = File::create(&path).unwrap();
    assert_eq!(lock(), Ok(true));
    theirs.lock().unwrap();
    assert_eq!(lock(), Err(GatewayFault::Held { lock: GatewayLock::File, owner: None }));
}
