//! The `[mlx5]` section of card files.

use super::driver::card_with;
use crate::{Card, family};

fn flaw(card: &Card) -> String {
    family::power_on(card).err().expect("the card should be refused")
}

#[test]
fn a_mistake_is_named_with_its_cure() {
    let unknown = flaw(&card_with("cx4", &[("log_max_key", 1)]));
    assert!(unknown.contains("\"log_max_key\"") && unknown.contains("log_max_mkey"), "{unknown}");
    let wide = flaw(&card_with("cx4", &[("log_max_eq", 16)]));
    assert_eq!(wide, "log_max_eq is 16, but holds at most 15");
    let large = flaw(&card_with("cx4", &[("log_uar_page_sz", 7)]));
    assert_eq!(large, "log_uar_page_sz must be at most 6");

    let mut card = card_with("cx4", &[]);
    card.mlx5.as_mut().unwrap().maximum.insert("odp".into(), [].into());
    assert!(flaw(&card).ends_with("the groups are general, general_2, roce"));
    card.mlx5.as_mut().unwrap().init_pages = u32::MAX;
    assert!(flaw(&card).contains("init_pages"));
}
