//! An event queue entry, as named fields.

use hw_defs::adapters::Family;
use hw_defs::mlx5::{CmdInterCompEvent, CompEvent, CqError, EqePageReq, EventType};
use hw_defs::{Field, Structure, hcr, mlx5};

use crate::results::DecodedField;

/// Where the data of an event lies on the older cards: between the subtype and the owner's dword.
const HCR_EVENT_DATA: Field = Field::new(
    hcr::eqe::SUBTYPE.offset + hcr::eqe::SUBTYPE.width,
    hcr::eqe::OWNER.dword_offset() * 8 - (hcr::eqe::SUBTYPE.offset + hcr::eqe::SUBTYPE.width),
);

/// The name of the event's type, and its fields. Data of no known layout is one field, in hex.
pub(crate) fn decode_eqe(family: Family, eqe: &[u8]) -> (String, Vec<DecodedField>) {
    match family {
        Family::Mlx5 => mlx5_eqe(&mlx5::Eqe::copied_from(eqe), eqe),
        Family::Mthca | Family::Mlx4 => hcr_eqe(&hcr::Eqe::copied_from(eqe), eqe),
    }
}

fn mlx5_eqe(eqe: &mlx5::Eqe, bytes: &[u8]) -> (String, Vec<DecodedField>) {
    let data = mlx5::eqe::EVENT_DATA.bytes(bytes);
    let schema = match eqe.event_type() {
        EventType::CMD => Some(CmdInterCompEvent::SCHEMA),
        EventType::PAGE_REQUEST => Some(EqePageReq::SCHEMA),
        EventType::COMP => Some(CompEvent::SCHEMA),
        EventType::CQ_ERROR => Some(CqError::SCHEMA),
        _ => None,
    };
    let mut fields = vec![number("event_sub_type", eqe.event_sub_type().into())];
    match schema {
        Some(schema) => {
            fields.extend(schema.members.iter().map(|it| number(it.name, it.field.get(data))));
        }
        None => fields.push(block("event_data", data)),
    }
    (eqe.event_type().to_string(), fields)
}

fn hcr_eqe(eqe: &hcr::Eqe, bytes: &[u8]) -> (String, Vec<DecodedField>) {
    let event = hcr::Event(eqe.r#type());
    let mut fields = vec![number("subtype", eqe.subtype().into())];
    match event {
        hcr::Event::CMD => fields.extend([
            number("token", eqe.command_token().into()),
            number("status", eqe.command_status().into()),
            number("out_param", eqe.command_out_param()),
        ]),
        _ => fields.push(block("event_data", HCR_EVENT_DATA.bytes(bytes))),
    }
    (event.to_string(), fields)
}

fn number(name: &str, value: u64) -> DecodedField {
    DecodedField { name: name.to_ascii_lowercase(), value: format!("{value:#x}") }
}

fn block(name: &str, bytes: &[u8]) -> DecodedField {
    let is_zero = bytes.iter().all(|&byte| byte == 0);
    let value = if is_zero { "0".to_owned() } else { hex::encode(bytes) };
    DecodedField { name: name.to_owned(), value }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(family: Family, eqe: &[u8]) -> String {
        let (name, fields) = decode_eqe(family, eqe);
        fields.iter().fold(name, |text, field| format!("{text} {}={}", field.name, field.value))
    }

    /// In `struct mlx5_eqe` the type is byte 1 and the data starts at byte 32.
    #[test]
    fn a_page_request_has_its_function_and_count() {
        let mut eqe = [0; 64];
        (eqe[1], eqe[35], eqe[38]) = (0xb, 2, 1);
        assert_eq!(
            text(Family::Mlx5, &eqe),
            "PAGE_REQUEST event_sub_type=0x0 ec_function=0x0 func_id=0x2 num_pages=0x100"
        );
    }

    /// In `struct mthca_eqe` the data is the 24 bytes from byte 4 on, with a command's token at byte
    /// 6 and its status at 15.
    #[test]
    fn an_older_card_s_event_has_fields_or_else_its_data() {
        let mut eqe = [0; 32];
        (eqe[1], eqe[7], eqe[15], eqe[23]) = (0xa, 0x41, 3, 9);
        assert_eq!(
            text(Family::Mthca, &eqe),
            "CMD subtype=0x0 token=0x41 status=0x3 out_param=0x9"
        );
        eqe[1] = 0x7f;
        let data = hex::encode(&eqe[4..28]);
        assert_eq!(text(Family::Mlx4, &eqe), format!("0x7f subtype=0x0 event_data={data}"));
    }
}
