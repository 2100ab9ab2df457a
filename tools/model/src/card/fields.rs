//! The tables of a card file that give one of firmware's replies, field by field.

use std::collections::BTreeMap;

use hw_defs::Layout;

use super::{Flaw, require};
use crate::number::nearest;

/// Values by the lower-case name of their field in `hw-defs`. A field left out is zero.
pub(crate) type Fields = BTreeMap<String, u64>;

/// Writes `fields`, which the card file has under `[table]`, into `reply`.
pub(crate) fn lay_out(
    reply: &mut [u8],
    table: &str,
    fields: &Fields,
    layouts: &[Layout],
) -> Result<(), Flaw> {
    // Wider fields hold text.
    let known = || layouts.iter().flat_map(|layout| layout.fields).filter(|(_, f)| f.width <= 64);
    let mut given = Vec::new();
    for (name, &value) in fields {
        let key = format!("{table}.{name}");
        let Some(&(_, field)) = known().find(|known| known.0.eq_ignore_ascii_case(name)) else {
            return Err(Flaw::unknown(&key, nearest(name, known().map(|known| known.0))));
        };
        require(value <= field.max(), &key, format_args!("must be at most {}", field.max()))?;
        given.push((field, value));
    }
    // A single flag overrides the word of flags that holds it.
    given.sort_by_key(|(field, _)| std::cmp::Reverse(field.width));
    given.into_iter().for_each(|(field, value)| field.set(reply, value));
    Ok(())
}
