//! Every message format of a kernel module, with its level.
//!
//! Debian's kernel has no index of its messages, so they are read from the code: each string that
//! is loaded into a register is followed to the next call, and counts if that is one that logs.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{output_of, text_of};

/// How a message names its device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tag {
    Device,
    Interface,
    /// mlx4_en's own function puts the driver and the interface first.
    EnPrint,
    None,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Format {
    /// On the scale of syslog: 3 is an error, and 7 debug output.
    pub(super) level: u8,
    pub(super) tag: Tag,
    pub(super) text: String,
}

/// A function that logs, the register of its format, and its level. Without one, the level is at
/// the start of its first argument.
const LOGGERS: [(&str, &str, Option<u8>, Tag); 13] = [
    ("_dev_err", "si", Some(3), Tag::Device),
    ("_dev_warn", "si", Some(4), Tag::Device),
    ("_dev_info", "si", Some(6), Tag::Device),
    ("_dev_printk", "dx", None, Tag::Device),
    ("__dynamic_dev_dbg", "dx", Some(7), Tag::Device),
    ("netdev_err", "si", Some(3), Tag::Interface),
    ("netdev_warn", "si", Some(4), Tag::Interface),
    ("netdev_info", "si", Some(6), Tag::Interface),
    ("__dynamic_netdev_dbg", "dx", Some(7), Tag::Interface),
    ("en_print", "dx", None, Tag::EnPrint),
    ("_printk", "di", None, Tag::None),
    ("__warn_printk", "di", Some(4), Tag::None),
    ("__dynamic_pr_debug", "si", Some(7), Tag::None),
];
const STRING_SECTIONS: [&str; 2] = [".rodata.str1.1", ".rodata.str1.8"];
/// How many instructions are followed from a string, and beyond a conditional jump.
const MAX_STEPS: usize = 60;
const MAX_STEPS_IN_BRANCH: usize = 12;

struct Instruction<'a> {
    section: &'a str,
    mnemonic: &'a str,
    operands: &'a str,
    /// The symbol and offset of its relocation.
    symbol: Option<&'a str>,
}

struct Code<'a> {
    instructions: Vec<Instruction<'a>>,
    /// By section and address.
    indices: HashMap<(&'a str, &'a str), usize>,
    strings: HashMap<&'a str, Vec<u8>>,
}

/// The strings in registers, which are named without their width.
type Registers<'a> = HashMap<&'a str, String>;

pub(super) fn of_module(module: &Path) -> Result<BTreeSet<Format>> {
    let listing = text_of(Command::new("objdump").args(["-dr", "--no-show-raw-insn"]).arg(module))?;
    let mut code = Code::parse(&listing);
    for section in STRING_SECTIONS {
        let file = module.with_extension("section");
        let only = ["-O", "binary", "--only-section", section];
        output_of(Command::new("objcopy").args(only).arg(module).arg(&file))?;
        code.strings.insert(section, fs::read(&file).context("objcopy wrote nothing")?);
    }
    let mut formats = BTreeSet::new();
    for (index, instruction) in code.instructions.iter().enumerate() {
        if code.string(instruction).is_some() {
            code.follow(index, Registers::new(), MAX_STEPS, &mut formats);
        }
    }
    Ok(formats)
}

impl<'a> Code<'a> {
    fn parse(listing: &'a str) -> Self {
        let mut code =
            Self { instructions: Vec::new(), indices: HashMap::new(), strings: HashMap::new() };
        let mut section = "";
        for line in listing.lines() {
            if let Some(name) = line.strip_prefix("Disassembly of section ") {
                section = name.trim_end_matches(':');
            }
            let Some((place, text)) = line.trim().split_once('\t') else { continue };
            if let Some(address) = place.strip_suffix(':') {
                let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
                code.indices.insert((section, address), code.instructions.len());
                code.instructions.push(Instruction {
                    section,
                    mnemonic,
                    operands: operands.trim(),
                    symbol: None,
                });
            } else if let Some(last) = code.instructions.last_mut() {
                last.symbol = Some(text);
            }
        }
        code
    }

    fn string(&self, instruction: &Instruction<'_>) -> Option<String> {
        let symbol = instruction.symbol.filter(|_| instruction.mnemonic == "mov")?;
        let (section, offset) = symbol.split_once("+0x").unwrap_or((symbol, "0"));
        let rest = self.strings.get(section)?.get(usize::from_str_radix(offset, 16).ok()?..)?;
        Some(String::from_utf8_lossy(rest.split(|&byte| byte == 0).next()?).into_owned())
    }

    fn follow(
        &self,
        mut at: usize,
        mut registers: Registers<'a>,
        steps: usize,
        formats: &mut BTreeSet<Format>,
    ) {
        for left in (0..steps).rev() {
            let Some(instruction) = self.instructions.get(at) else { return };
            at += 1;
            let &Instruction { section, mnemonic, operands, symbol } = instruction;
            if mnemonic == "call" || mnemonic.starts_with('j') {
                let (address, label) = operands.split_once(" <").unwrap_or_default();
                let callee =
                    symbol.map_or(label.trim_end_matches('>'), |it| it.trim_end_matches("-0x4"));
                formats.extend(logged_by(callee, &registers));
                let is_local = mnemonic != "call" && symbol.is_none() && label.contains('+');
                match (self.indices.get(&(section, address)).filter(|_| is_local), mnemonic) {
                    (None, "call" | "jmp") => return,
                    (None, _) => {}
                    (Some(&target), "jmp") => at = target,
                    (Some(&target), _) => self.follow(
                        target,
                        registers.clone(),
                        left.min(MAX_STEPS_IN_BRANCH),
                        formats,
                    ),
                }
            } else if let Some((from, to)) = operands.rsplit_once(',')
                && let Some(to) =
                    register(to).filter(|_| !mnemonic.starts_with("cm") && mnemonic != "test")
            {
                let copied =
                    || registers.get(register(from)?).filter(|_| mnemonic == "mov").cloned();
                match self.string(instruction).or_else(copied) {
                    Some(string) => registers.insert(to, string),
                    None => registers.remove(to),
                };
            }
        }
    }
}

fn register(operand: &str) -> Option<&str> {
    operand.strip_prefix("%r").or(operand.strip_prefix("%e")).filter(|name| !name.contains(')'))
}

fn logged_by(callee: &str, registers: &Registers<'_>) -> Option<Format> {
    /// `KERN_ERR` and its kin are this and a digit.
    const LEVEL_MARK: char = '\x01';
    let &(_, register, level, tag) = LOGGERS.iter().find(|logger| logger.0 == callee)?;
    let marked = || registers.get("di")?.strip_prefix(LEVEL_MARK)?.get(..1)?.parse().ok();
    let text = registers.get(register)?;
    let text = text.strip_prefix(LEVEL_MARK).map_or(Some(&**text), |marked| marked.get(1..))?;
    Some(Format { level: level.or_else(marked)?, tag, text: text.to_owned() })
}
