//! A register of an mlx5 card: what to ask for, and its answer by field.

mod meanings;

use hw_defs::Overflow;
use hw_defs::adapters::Family;
use hw_defs::mlx5::{
    AccessRegisterIn, AccessRegisterOut, I2C_ADDR_LOW, McqiReply, Opcode, PTYS_EN, Register,
    RegisterMethod,
};
use zerocopy::IntoBytes;

pub(crate) use meanings::sensor_facts;

use super::{Form, Message, Side};
use crate::base::{nearest, units};
use crate::observation::Command;
use crate::results::{RegisterField, RegisterResult};

/// For a register whose layout is not known. It fits in ICMD's mailbox.
const UNKNOWN_BYTES: usize = 256;
/// The most that ICMD's header can announce.
const MAX_BYTES: usize = 8184;

/// The fields that say what to read, each with its default. No other can be given, since some of
/// those clear a counter or reset a module in a read too.
fn selectors(register: Register) -> &'static [(&'static str, u64)] {
    const PORT: (&str, u64) = ("local_port", 1);
    match register {
        Register::MTMP => &[("sensor_index", 0)],
        Register::MPEIN => &[("depth", 0), ("pcie_index", 0), ("node", 0)],
        Register::MPCNT => &[("pcie_index", 0), ("grp", 0)],
        // From byte 3 on a QSFP module has flags that a read clears.
        Register::MCIA => &[
            ("module", 0),
            ("i2c_device_address", I2C_ADDR_LOW as u64),
            ("page_number", 0),
            ("device_address", 0),
            ("size", 3),
        ],
        Register::PMAOS => &[("module", 0)],
        Register::PMLP | Register::PMTU | Register::PVLC => &[PORT],
        Register::PAOS => &[PORT, ("swid", 0)],
        Register::PTYS => &[PORT, ("proto_mask", PTYS_EN as u64), ("plane_ind", 0)],
        Register::MCAM => &[("feature_group", 0), ("access_reg_group", 0)],
        Register::MCQS => &[("component_index", 0)],
        Register::MCQI => &[
            ("component_index", 0),
            ("read_pending_component", 0),
            ("info_type", 0),
            ("offset", 0),
            ("data_size", 0),
        ],
        _ => &[],
    }
}

/// Reads a register's name or id.
pub(crate) fn parse(name: &str) -> Result<Register, String> {
    let register =
        Register::from_name(name).or_else(|| units::parse_within(name).ok().map(Register));
    match register {
        Some(register @ (Register::MCC | Register::MCDA)) => {
            Err(format!("{register} belongs to a flash update, which even a read might disturb"))
        }
        Some(register) => Ok(register),
        None => {
            let near =
                nearest(&name.to_ascii_uppercase(), Register::KNOWN.iter().map(|known| known.1));
            Err(format!(
                "{name:?} is no register; the nearest is {}, and an id such as 0x9020 will do too",
                near.unwrap_or_default()
            ))
        }
    }
}

/// The bytes that ask for a register. Each of `fields` is `FIELD=VALUE`.
pub(crate) fn request(
    register: Register,
    fields: &[String],
    bytes: Option<u64>,
) -> Result<Vec<u8>, String> {
    let known = selectors(register);
    let mut values = known.to_vec();
    for field in fields {
        let (name, value) =
            field.split_once('=').ok_or_else(|| format!("{field:?} is not FIELD=VALUE"))?;
        let tail = name.rsplit('.').next().unwrap_or(name).trim();
        let Some(selector) = values.iter_mut().find(|it| it.0.eq_ignore_ascii_case(tail)) else {
            let names = Vec::from_iter(known.iter().map(|it| it.0)).join(", ");
            let takes = if names.is_empty() { "no field" } else { &names };
            return Err(format!(
                "`reg` only reads, and {register} takes {takes} to say what; {name} is not among them"
            ));
        };
        selector.1 = units::parse_number(value).map_err(|why| format!("{name}: {why}"))?;
    }
    let layout = register.schema().map(|schema| schema.layout);
    let usual = match (register, layout) {
        (Register::MCQI, _) => size_of::<McqiReply>(),
        (_, layout) => layout.map_or(UNKNOWN_BYTES, |layout| layout.bytes),
    };
    let (least, bytes) =
        (layout.map_or(1, |layout| layout.bytes), bytes.map_or(usual, units::to_usize));
    if !(least..=MAX_BYTES).contains(&bytes) {
        return Err(format!("{register} is read in {least} to {MAX_BYTES} bytes, not {bytes}"));
    }
    let mut request = vec![0; bytes.next_multiple_of(size_of::<u32>())];
    for (name, field) in layout.iter().flat_map(|layout| layout.fields) {
        if let Some(&(name, value)) = values.iter().find(|it| it.0.eq_ignore_ascii_case(name)) {
            field.set(
                &mut request,
                Overflow::check(name, field.width, value).map_err(|it| it.to_string())?,
            );
        }
    }
    Ok(request)
}

/// An answer, which repeats the fields that say what was read.
pub(crate) fn decode(register: Register, answer: &[u8], gateway: bool) -> RegisterResult {
    let input = [AccessRegisterIn::of(register, RegisterMethod::READ).as_bytes(), answer].concat();
    let output = [AccessRegisterOut::new().as_bytes(), answer].concat();
    let command = Command { family: Family::Mlx5, opcode: Opcode::ACCESS_REG.0 };
    let named = Message { command, input: &input, output: &output }.fields(Side::Output);
    let fields =
        named.into_iter().filter(|named| named.form != Form::Header).map(|named| RegisterField {
            name: named.name.to_ascii_lowercase(),
            value: super::value(named, &output),
            meaning: meanings::of(register, named.name, named.field, &output),
        });
    RegisterResult {
        name: register.to_string(),
        id: register.0,
        gateway,
        data: hex::encode(answer),
        fields: fields.collect(),
    }
}
