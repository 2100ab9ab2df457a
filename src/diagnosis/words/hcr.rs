//! Sentences for what the mthca and mlx4 drivers tell.

use std::fmt;

use hw_defs::hcr::{MAILBOX_BYTES, PAGE_BYTES, REGISTER_BAR_BYTES};
use hw_defs::pci::express;

use crate::base::units::{counted, size};
use crate::observation::{HcrAbsurdity, HcrLimitation, HcrOutcome, Misfit};

const BRIDGE: &str = "the config space of the card's PCI-X bridge";

impl fmt::Display for HcrOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Owned { was_left_taken: false } => f.write_str("no other driver has the card"),
            Self::Owned { was_left_taken: true } => {
                f.write_str("taken over from a driver that ended without giving it back")
            }
            Self::ChipReset { lost_payload_bytes } => {
                f.write_str("the chip reset itself, and its config space is restored")?;
                let Some(bytes) = lost_payload_bytes else { return Ok(()) };
                write!(
                    f,
                    "; payloads and read requests have {} bytes until the run ends, since VFIO \
                     cannot restore a payload size of {bytes}",
                    express::size_in_bytes(0)
                )
            }
            Self::ResetLeftToHost => {
                write!(f, "left to the host's reset, since the chip's own would wipe {BRIDGE}")
            }
            Self::SystemEnabled => f.write_str("firmware runs in the card's memory"),
            Self::Firmware { ref version, max_commands } => {
                write!(f, "firmware {version}, {} at once", counted(max_commands, "command"))
            }
            Self::Ddr { bytes, for_tables } => {
                write!(f, "{} on the card, {} of it for tables", size(bytes), size(for_tables))
            }
            Self::Lam(Some(bytes)) => write!(f, "{} on the card, which stays unused", size(bytes)),
            Self::Lam(None) => f.write_str("the card has no memory of its own"),
            Self::FirmwareRunning { bytes, page_size_refusal } => {
                write!(f, "running in {} of host memory", size(bytes))?;
                let Some(status) = page_size_refusal else { return Ok(()) };
                write!(f, "; it cannot be told to use 4 KiB pages ({status})")
            }
            Self::Limits { ports, log_qps, log_mpts } => {
                let ports = counted(ports, "port");
                write!(f, "{ports}, up to 2^{log_qps} QPs and 2^{log_mpts} keys")
            }
            Self::Profile { tables, bytes } => write!(f, "{tables} tables, {} KB", bytes >> 10),
            Self::IcmMapped { aux_bytes, reserved_bytes } => {
                let [aux, reserved] = [aux_bytes, reserved_bytes].map(size);
                write!(f, "{aux} of auxiliary pages, {reserved} behind reserved entries")
            }
            Self::Initialized { free_mpts } => {
                write!(f, "open, with room for {}", counted(free_mpts, "key"))
            }
            Self::Adapter { ref psid, inta_pin } => {
                let board = psid.as_deref().unwrap_or("unnamed");
                write!(f, "board {board}, interrupt pin {inta_pin}")
            }
            Self::MptVerified { key, index, table, translated_bytes } => {
                write!(f, "key {key:#x}, entry {index} of {table}, ")?;
                match translated_bytes {
                    Some(bytes) => write!(f, "translating {}", size(bytes)),
                    None => f.write_str("untranslated"),
                }
            }
            Self::EqRemoved => f.write_str("the EQ is gone"),
            Self::UserObjects { destroyed, left: 0 } => {
                write!(f, "{} of yours destroyed, newest first", counted(destroyed, "object"))
            }
            Self::UserObjects { destroyed, left } => {
                write!(f, "{destroyed} destroyed, and {left} left to the reset")
            }
            Self::Closed => f.write_str("closed"),
            Self::Unmapped { bytes } => write!(f, "{} returned", size(bytes)),
            Self::SystemDisabled => f.write_str("disabled"),
            Self::OwnershipReleased => f.write_str("the card is free for another driver"),
        }
    }
}

impl fmt::Display for HcrAbsurdity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OutOfRange { field, value, ref sane } => match (sane.start(), sane.end()) {
                (min, max) if min == max => write!(f, "{field} is {value}, but must be {min}"),
                (min, max) => write!(f, "{field} is {value}, but must be from {min} to {max}"),
            },
            Self::EntryBytes { table, bytes } => write!(
                f,
                "the size of a {table} entry is {bytes}, but must be from 1 to {PAGE_BYTES}"
            ),
            Self::UarsOutsideBar { megabytes, bar_bytes } => write!(
                f,
                "the UARs take {megabytes} MiB, more than the {bar_bytes} bytes of their BAR"
            ),
            Self::RegisterOutsideBar { field, offset, bytes, bar_bytes } => write!(
                f,
                "the register {field} at {offset:#x} is no aligned {bytes} bytes within a BAR of \
                 {bar_bytes:#x}"
            ),
            Self::NoSuchBar(index) => {
                write!(f, "a register is said to lie in BAR {index}, which these cards lack")
            }
            Self::Ddr { start, end, firmware } => write!(
                f,
                "the card's memory runs from {start:#x} to {end:#x}, but must start on a page and \
                 hold firmware, at {firmware:#x}"
            ),
            Self::AuxPages { pages, icm_bytes, max } => write!(
                f,
                "firmware wants {pages} auxiliary pages for {} of tables, not 1 to {max}",
                size(icm_bytes)
            ),
            Self::TableCannotFit { table, needed, allowed } => {
                write!(
                    f,
                    "table {table} needs {needed} entries, but its limits allow only {allowed}"
                )
            }
            Self::OutsideTables(address) => write!(f, "ICM address {address:#x} is in no table"),
            Self::MptDiffers { key, field, found, asked } => write!(
                f,
                "key {key:#x} reads back with {field} {found:#x}, but was made with {asked:#x}"
            ),
        }
    }
}

impl fmt::Display for HcrLimitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::VirtualFunction(name) => write!(
                f,
                "{name} is an mlx4 virtual function, which takes commands through its physical \
                 function's kernel driver and not from firmware; test the physical function"
            ),
            Self::NoInfiniHost(name) => write!(f, "{name} is no InfiniHost"),
            Self::RegisterBar { family, bytes } => {
                let [found, expected] = [bytes, REGISTER_BAR_BYTES].map(size);
                write!(f, "BAR 0 has {found}, where a working {family} card has {expected}")
            }
            Self::OwnedByAnotherFunction => f.write_str(
                "the card's ownership semaphore is taken, and it has other functions: unbind their \
                 drivers; if none has one, a driver ended without giving it back, and the card \
                 needs a power cycle",
            ),
            Self::FlashSemaphoreTaken => f.write_str(
                "the flash semaphore stays taken, so a firmware update may be under way and a reset \
                 is unsafe; if none is, `flint -d DEVICE --clear_semaphore` frees it",
            ),
            Self::ResetWipesBridge => write!(
                f,
                "the host cannot reset this function, and the chip's own reset would wipe {BRIDGE}, \
                 which VFIO cannot restore"
            ),
            Self::NoEqLeft(ref numbers) => {
                write!(f, "firmware leaves the driver no EQ among numbers {numbers:?}")
            }
            Self::VectorAbove { family, last } => {
                write!(f, "an {family} EQ can name no vector above {last}")
            }
            Self::NoMailboxLeft => {
                f.write_str("every mailbox belongs to a command that never ended")
            }
            Self::MailboxTooLarge(bytes) => {
                write!(f, "a mailbox's size is at most {MAILBOX_BYTES} on this card, not {bytes}")
            }
            Self::NoSuchTable { ref known } => write!(f, "this card's tables are {}", known.join(", ")),
            Self::NoSuchEntry { table, entries } => write!(f, "name one of the {entries} entries of {table}"),
            Self::NoCacheKeys => {
                f.write_str("only mlx5 has the kind of key that the kernel's key cache makes")
            }
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TooMany { entries, allowed } => {
                write!(f, "{entries} entries are more than the {allowed} that the card allows")
            }
            Self::TooFew { entries, needed } => {
                write!(f, "{entries} entries are fewer than the {needed} that the card needs")
            }
            Self::NoRoom { bytes, total, room, is_in_ddr } => {
                let [own, total, room] = [bytes, total, room].map(size);
                let space = match is_in_ddr {
                    true => "the card's memory below firmware",
                    false => "ICM that firmware can address",
                };
                write!(
                    f,
                    "it is the largest table, at {own}; together they need {total}, more than the \
                     {room} of {space}"
                )
            }
            Self::NoEntryForEq { entries } => {
                write!(f, "its {entries} entries leave no room for the EQ's")
            }
        }
    }
}
