//! A model offered over vfio-user, so that QEMU can give it to a guest as a PCI device.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use hw_defs::pci;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_AUTOMASKED, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_INFO_MASKABLE,
    VFIO_IRQ_SET_ACTION_MASK, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_ACTION_UNMASK,
    VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_INTX_IRQ_INDEX,
    VFIO_PCI_MSI_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use crate::card::Pci;
use crate::{Card, IrqMode, Model, Violation};

/// Why a model could not be served.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// Something is in the socket's place.
    #[error("{} {what}; {cure}", path.display())]
    Occupied {
        /// Where the socket was to be.
        path: PathBuf,
        /// What is there.
        what: &'static str,
        /// What to do about it.
        cure: &'static str,
    },
    /// The socket cannot be made.
    #[error(
        "cannot listen on {}: {error}; name a path of under 108 bytes in a folder that you can write to",
        path.display()
    )]
    Listen {
        /// Where the socket was to be.
        path: PathBuf,
        /// What the host said.
        error: io::Error,
    },
    /// The conversation with the client broke down.
    #[error("the vfio-user connection failed: {0}")]
    Connection(String),
}

/// A socket on which one client can use a model. Whoever made it removes its file.
pub struct Server {
    protocol: vfio_user::Server,
}

impl Server {
    /// Listens at `path` as the function that `card` describes.
    pub fn listen(card: &Card, path: &Path) -> Result<Self, ServeError> {
        let listener = UnixListener::bind(path).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => occupant(path),
            _ => ServeError::Listen { path: path.into(), error },
        })?;
        let (irqs, regions) = (irqs(&card.pci), regions(&card.pci));
        Ok(Self {
            protocol: vfio_user::Server::from_owned_fd(listener.into(), true, irqs, regions),
        })
    }

    /// Serves one client until it disconnects. `witness` hears of violations as they happen.
    ///
    /// A violation does not end the service, since QEMU aborts when its device vanishes.
    pub fn serve(
        self,
        model: &Model,
        witness: impl Fn(&Violation) + Send + 'static,
    ) -> Result<(), ServeError> {
        model.access(|device| device.hw.witness = Some(Box::new(witness)));
        match self.protocol.run(&mut Backend { model }) {
            Ok(()) => Ok(()),
            Err(error) if is_hang_up(&error) => Ok(()),
            Err(error) => Err(ServeError::Connection(error.to_string())),
        }
    }
}

/// A client that exits with a reply unread resets the connection instead of closing it.
fn is_hang_up(error: &vfio_user::Error) -> bool {
    let kind = match error {
        vfio_user::Error::ReceiveWithFd(error) => io::Error::from(*error).kind(),
        vfio_user::Error::StreamWrite(error) => error.kind(),
        _ => return false,
    };
    matches!(kind, io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}

fn occupant(path: &Path) -> ServeError {
    let is_socket = path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    // A datagram tells a live socket from a stale one without using up its server's one client.
    let is_stale = || {
        let probe = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
        probe.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    let (what, cure) = if !is_socket {
        ("exists and is not a socket", "name another path")
    } else if is_stale() {
        ("is a stale socket that nothing listens on", "remove it, or name another path")
    } else {
        ("is in use by another server", "stop that one, or name another path")
    };
    ServeError::Occupied { path: path.into(), what, cure }
}

fn regions(card: &Pci) -> Vec<ServerRegion> {
    let region = |index| {
        let size = match index {
            VFIO_PCI_CONFIG_REGION_INDEX => pci::CONFIG_BYTES as u64,
            bar => u8::try_from(bar).map_or(0, |bar| card.bar_bytes(bar)),
        };
        let access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
        let region_info = vfio_region_info {
            argsz: size_of::<vfio_region_info>().try_into().unwrap_or(u32::MAX),
            flags: if size == 0 { 0 } else { access },
            index,
            size,
            ..Default::default()
        };
        ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

fn irqs(card: &Pci) -> Vec<IrqInfo> {
    let irq = |index| {
        let mode = irq_mode(index);
        let masking = match mode {
            Some(IrqMode::Intx) => VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED,
            _ => 0,
        };
        let count = mode.map_or(0, |mode| card.vectors(mode));
        IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD | masking, count }
    };
    (0..VFIO_PCI_NUM_IRQS).map(irq).collect()
}

fn bar_of(region: u32) -> io::Result<u8> {
    region.try_into().map_err(|_| io::ErrorKind::InvalidInput.into())
}

fn irq_mode(index: u32) -> Option<IrqMode> {
    match index {
        VFIO_PCI_INTX_IRQ_INDEX => Some(IrqMode::Intx),
        VFIO_PCI_MSI_IRQ_INDEX => Some(IrqMode::Msi),
        VFIO_PCI_MSIX_IRQ_INDEX => Some(IrqMode::Msix),
        _ => None,
    }
}

/// The socket already makes writes asynchronous, so firmware runs on the thread that receives them.
struct Backend<'a> {
    model: &'a Model,
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => self.model.config_read(offset, data),
            _ => self.model.bar_read(bar_of(region)?, offset, data),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => self.model.config_write(offset, data),
            _ => {
                let bar = bar_of(region)?;
                self.model.access(|device| device.bar_write(bar, offset, data));
            }
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        file_offset: u64,
        iova: u64,
        len: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // QEMU also announces ROMs and video memory, which it cannot share. They stay unmapped.
        let Some(file) = file else { return Ok(()) };
        let (iovas, writable) =
            (iova..iova.saturating_add(len), flags.contains(DmaMapFlags::WRITE));
        self.model.access(|device| device.dma_map(iovas, file.as_fd(), file_offset, writable))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, iova: u64, len: u64) -> io::Result<()> {
        match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => self.model.dma_unmap(0, u64::MAX),
            false => self.model.dma_unmap(iova, len),
        }
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.model.reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        let has = |flag| flags & flag != 0;
        let Some(mode) = irq_mode(index) else { return Ok(()) };
        if has(VFIO_IRQ_SET_ACTION_TRIGGER) && count == 0 {
            self.model.disconnect_irqs(mode);
        } else if has(VFIO_IRQ_SET_ACTION_TRIGGER) && has(VFIO_IRQ_SET_DATA_EVENTFD) {
            let mut eventfds = files.into_iter().map(OwnedFd::from);
            for vector in start..start.saturating_add(count) {
                if !self.model.access(|device| device.connect_irq(mode, vector, eventfds.next())) {
                    return Err(io::ErrorKind::InvalidInput.into());
                }
            }
        } else if mode == IrqMode::Intx
            && !has(VFIO_IRQ_SET_DATA_EVENTFD)
            && has(VFIO_IRQ_SET_ACTION_MASK | VFIO_IRQ_SET_ACTION_UNMASK)
        {
            self.model.access(|device| device.mask_intx(has(VFIO_IRQ_SET_ACTION_MASK)));
        } else {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(())
    }
}
