//! The guest's only file system: BusyBox, kernel modules and the programs under test.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use regex::bytes::Regex;

use crate::kernel::{Kernel, KernelFiles};
use crate::parts::{Parts, REGISTER_DATABASE};
use crate::process::output_of;

/// What `modprobe` can load in a guest, beside the modules that these need.
const MODULES: &[&str] = &[
    "vfio_pci",
    "vfio_iommu_type1",
    "mlx5_core",
    "mlx5_ib",
    "mlx4_core",
    "mlx4_ib",
    "ib_mthca",
    "ib_uverbs",
];
/// The driver of an arm64 guest's IOMMU, which `init` loads.
const ARM64_MODULES: &[&str] = &["virtio_iommu"];

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const DATA: u32 = 0o100_644;

/// A cpio archive in the "newc" format. The kernel unpacks several in a row, so none has a trailer.
#[derive(Clone, Default)]
pub(crate) struct Initramfs {
    bytes: Vec<u8>,
    paths: BTreeSet<String>,
}

impl Initramfs {
    fn with_shell(parts: &Parts) -> Result<Self> {
        let mut archive = Self::default();
        archive.entry("init", PROGRAM, include_bytes!("../../guest/init"));
        archive.entry("bin/to-vfio", PROGRAM, include_bytes!("../../guest/to-vfio"));
        archive.entry("bin/busybox", PROGRAM, &read(&parts.busybox()?)?);
        Ok(archive)
    }

    /// The programs of every x86 guest.
    pub(crate) fn x86(parts: &Parts, hcadiag: &Path) -> Result<Self> {
        let mut archive = Self::with_shell(parts)?;
        archive.entry("lib64/ld-linux-x86-64.so.2", PROGRAM, &read(&parts.loader()?)?);
        archive.program(parts, "hcadiag", hcadiag)?;
        for name in ["lspci", "setpci"] {
            archive.program(parts, name, &parts.file(&format!("usr/bin/{name}"), "pciutils")?)?;
        }
        Ok(archive)
    }

    /// The programs of every arm64 guest. It has no loader, so only a static one can run there.
    pub(crate) fn arm64(parts: &Parts, hcadiag: &Path) -> Result<Self> {
        let mut archive = Self::with_shell(parts)?;
        archive.entry("bin/hcadiag", PROGRAM, &read(hcadiag)?);
        Ok(archive)
    }

    /// Adds `program` as `/bin/NAME`, with its libraries.
    pub(crate) fn program(&mut self, parts: &Parts, name: &str, program: &Path) -> Result<()> {
        self.entry(&format!("bin/{name}"), PROGRAM, &read(program)?);
        for (library, path) in parts.libraries_of(program)? {
            self.entry(&format!("lib/{library}"), PROGRAM, &read(&path)?);
        }
        Ok(())
    }

    pub(crate) fn mstflint(&mut self, parts: &Parts) -> Result<()> {
        for name in ["mstmcra", "mstreg", "mstmget_temp"] {
            self.program(parts, name, &parts.file(&format!("usr/bin/{name}"), "mstflint")?)?;
        }
        self.entry(REGISTER_DATABASE, DATA, &read(&parts.register_database()?)?);
        Ok(())
    }

    /// libibverbs loads a provider by name at run time, so no program lists it as a library.
    pub(crate) fn verbs(&mut self, parts: &Parts) -> Result<()> {
        self.program(parts, "ibv_devinfo", &parts.file("usr/bin/ibv_devinfo", "ibverbs-utils")?)?;
        for name in ["mlx5", "mthca"] {
            let setting = format!("etc/libibverbs.d/{name}.driver");
            self.entry(&setting, DATA, &read(&parts.file(&setting, "ibverbs-providers")?)?);
            let provider = format!("lib{name}-rdmav34.so");
            let file = parts.libraries().join("libibverbs").join(&provider);
            self.entry(&format!("lib/{provider}"), PROGRAM, &read(&file)?);
        }
        Ok(())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds the modules, unpacked here because that is slow under emulation, and `modules.dep`.
    pub(crate) fn modules(
        &mut self,
        parts: &Parts,
        kernel: Kernel,
        kernel_files: &KernelFiles,
    ) -> Result<()> {
        let folder = format!("lib/modules/{}", kernel_files.release);
        let mut files = BTreeMap::new();
        find_modules(&kernel_files.modules, &mut files)?;

        let depends = Regex::new(r"\x00depends=([\w,-]*)\x00")?;
        let mut needs = BTreeMap::<String, Vec<String>>::new();
        let mut wanted: Vec<String> = MODULES.iter().map(|&name| name.to_owned()).collect();
        wanted.extend(ARM64_MODULES.iter().filter(|_| kernel.is_arm64()).map(|&it| it.to_owned()));
        while let Some(name) = wanted.pop() {
            if needs.contains_key(&name) {
                continue;
            }
            let file = files.get(&name).with_context(|| format!("the kernel has no {name}"))?;
            let module = output_of(Command::new(parts.busybox()?).arg("xzcat").arg(file))?;
            let list = depends.captures(&module).with_context(|| format!("{name}: no modinfo"))?;
            let list = String::from_utf8_lossy(&list[1]).replace('-', "_");
            let direct: Vec<String> = list.split_terminator(',').map(str::to_owned).collect();
            wanted.extend(direct.iter().cloned());
            self.entry(&format!("{folder}/{name}.ko"), DATA, &module);
            needs.insert(name, direct);
        }
        self.entry(&format!("{folder}/modules.dep"), DATA, modules_dep(&needs).as_bytes());
        Ok(())
    }

    fn entry(&mut self, path: &str, mode: u32, data: &[u8]) {
        if !self.paths.insert(path.to_owned()) {
            return;
        }
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.entry(parent, FOLDER, &[]);
        }
        // Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
        let header = [0, mode as usize, 0, 0, 1, 0, data.len(), 0, 0, 0, 0, path.len() + 1, 0];
        let header: String = header.iter().map(|field| format!("{field:08x}")).collect();
        for piece in [format!("070701{header}{path}\0").as_bytes(), data] {
            self.bytes.extend_from_slice(piece);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn find_modules(folder: &Path, found: &mut BTreeMap<String, PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            find_modules(&entry.path(), found)?;
        } else if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".ko.xz") {
            found.insert(name.replace('-', "_"), entry.path());
        }
    }
    Ok(())
}

/// A line per module with all that it needs, directly or not; `modprobe` loads from the right.
fn modules_dep(needs: &BTreeMap<String, Vec<String>>) -> String {
    fn load_order(name: &str, needs: &BTreeMap<String, Vec<String>>, order: &mut Vec<String>) {
        for needed in &needs[name] {
            load_order(needed, needs, order);
            let file = format!("{needed}.ko");
            if !order.contains(&file) {
                order.push(file);
            }
        }
    }
    let line = |name: &String| {
        let mut order = Vec::new();
        load_order(name, needs, &mut order);
        order.reverse();
        format!("{name}.ko: {}\n", order.join(" "))
    };
    needs.keys().map(line).collect()
}
