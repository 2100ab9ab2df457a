//! Keys, and the pages that they cost.

use hw_defs::mlx5::*;

use super::driver::{Driver, PAGE, TestEq, card_with, free_key, status};
use crate::ViolationKind::{BadPage, CommandOrder};

/// Keys that fit into what is left of the init pages.
const FIRST_KEYS: usize = 16 * PAGE_BYTES / 64;

fn page_request(driver: &Driver, events: &mut TestEq) -> Option<i32> {
    driver.next_event(events).map(|data| eqe_page_req::NUM_PAGES.get(&data) as i32)
}

/// A card without room for another key, and two commands that wait for some.
fn starved(faults: &[&str]) -> (Driver, TestEq, Vec<u64>) {
    let mut driver = Driver::running("cx4lx", faults);
    let mut events = driver.create_eq(&[EventType::PAGE_REQUEST], 0);
    let keys = (0..FIRST_KEYS).map(|_| driver.create_key(&[])).collect();
    assert_eq!(page_request(&driver, &mut events), None);
    for slot in [1, 2] {
        driver.post(slot, Opcode::CREATE_MKEY, &driver.key_fields(&[]));
    }
    assert_eq!(page_request(&driver, &mut events), Some(256));
    assert_eq!(page_request(&driver, &mut events), None);
    driver.ok(Opcode::NOP, &[]);
    assert_eq!(statuses(&driver), [None; 2]);
    (driver, events, keys)
}

fn statuses(driver: &Driver) -> [Option<Status>; 2] {
    [1, 2].map(|slot| driver.output(slot).as_deref().map(status))
}

#[test]
fn commands_wait_for_their_pages() {
    let (mut driver, ..) = starved(&[]);
    driver.give_pages(256);
    assert_eq!(statuses(&driver), [Some(Status::OK); 2]);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn commands_are_refused_if_the_host_cannot_give() {
    let (mut driver, _, keys) = starved(&[]);
    driver.manage_pages(MANAGE_PAGES_CANNOT_GIVE, &[]);
    assert_eq!(statuses(&driver), [Some(Status::NO_RES_ERR); 2]);
    driver.destroy_key(keys[100]);
    assert_eq!(driver.create_key(&[]), keys[100]);
}

#[test]
fn commands_are_refused_if_their_pages_are() {
    let (mut driver, ..) = starved(&["cmd-fail=MANAGE_PAGES@3:1"]);
    let page = driver.host.allocate(PAGE);
    assert_eq!(driver.manage_pages(MANAGE_PAGES_GIVE, &[page]), Status::INT_ERR);
    assert_eq!(statuses(&driver), [Some(Status::NO_RES_ERR); 2]);
}

#[test]
fn translation_space_is_asked_for_until_it_is_there_and_offered_back() {
    let mut driver = Driver::running("cx4lx", &[]);
    let mut events = driver.create_eq(&[EventType::PAGE_REQUEST], 0);
    let before = driver.given.len();
    // 2 GiB of small pages need 1024 pages of list. The context needs one, and 16 are spare.
    driver.post(1, Opcode::CREATE_MKEY, &driver.key_fields(&free_key(1 << 18)));
    assert_eq!(page_request(&driver, &mut events), Some(1009));
    driver.give_pages(9);
    assert_eq!(page_request(&driver, &mut events), Some(1000));
    driver.give_pages(1000);
    let key = create_mkey_out::MKEY_INDEX.get(&driver.output(1).unwrap());
    assert_eq!(driver.reclaim(100), 0);

    assert_eq!(driver.destroy_key(key), Status::OK);
    while let Some(count) = page_request(&driver, &mut events) {
        assert_eq!(driver.reclaim(u64::try_from(-count).unwrap()) as i32, -count);
    }
    assert!(driver.given.len() <= before + 256, "{} pages are left", driver.given.len());
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn the_table_holds_all_but_its_reserved_keys_each_time_it_is_filled() {
    let mut driver =
        Driver::with_card(card_with("cx4lx", &[("log_max_mkey", 8)]), &[]).started(&[]);
    for _ in 0..2 {
        let mut keys: Vec<_> = (64..256).map(|_| driver.create_key(&free_key(4))).collect();
        let refusal = driver.command(Opcode::CREATE_MKEY, &driver.key_fields(&[]));
        assert_eq!((status(&refusal), cmd_out::SYNDROME.get(&refusal)), (Status::LIM_ERR, 0x18af6));
        keys.sort();
        assert_eq!(keys, Vec::from_iter(64..256));
        keys.into_iter().for_each(|key| assert_eq!(driver.destroy_key(key), Status::OK));
    }
    assert_eq!(driver.reclaim(100), 16, "every page that held a key is free again");
}

#[test]
fn a_key_reads_back_as_it_was_created() {
    let mut driver = Driver::running("cx4", &[]);
    let mut fields = driver.key_fields(&[
        (mkc::ACCESS_MODE_1_0, ACCESS_MODE_MTT),
        (mkc::LOG_PAGE_SIZE, 12),
        (mkc::START_ADDR, 0x7000_0800),
        (mkc::LEN, PAGE),
        (mkc::MKEY_7_0, 0xa5),
        (mkc::TRANSLATIONS_OCTWORD_SIZE, 1),
    ]);
    let entries = manage_pages_in::PAS.nth(32);
    assert_eq!(entries.offset, create_mkey_in::KLM_PAS_MTT.offset);
    let count = (create_mkey_in::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, 1);
    fields.extend([count, (entries, 0x5000), (entries.nth(1), 0x3000)]);
    let key = create_mkey_out::MKEY_INDEX.get(&driver.ok(Opcode::CREATE_MKEY, &fields));

    let query = [(query_mkey_in::MKEY_INDEX, key)];
    let output = driver.ok(Opcode::QUERY_MKEY, &query);
    let context = query_mkey_out::MEMORY_KEY_MKEY_ENTRY;
    assert_eq!(context.bytes(&output), context.bytes(&super::driver::build(0, &fields)));
    assert_eq!([0, 1, 2].map(|index| entries.nth(index).get(&output)), [0x5003, 0x3003, 0]);
    driver.destroy_key(key);
    assert_eq!(driver.status(Opcode::QUERY_MKEY, &query), Status::BAD_RES_ERR);

    let context = |field| create_mkey_in::MEMORY_KEY_MKEY_ENTRY.at(field);
    for (change, status) in [
        ((context(mkc::PD), 0), Status::BAD_RES_ERR),
        ((context(mkc::QPN), 0), Status::BAD_PARAM_ERR),
        ((context(mkc::LEN), 2 * PAGE), Status::BAD_PARAM_ERR),
        ((context(mkc::LOG_PAGE_SIZE), 0), Status::BAD_PARAM_ERR),
        ((context(mkc::ACCESS_MODE_1_0), ACCESS_MODE_PA), Status::BAD_PARAM_ERR),
        ((count.0, 2), Status::BAD_PARAM_ERR),
        ((entries, 0x5800), Status::BAD_PARAM_ERR),
    ] {
        let fields = [&fields[..], &[change]].concat();
        assert_eq!(driver.status(Opcode::CREATE_MKEY, &fields), status, "{change:?}");
    }
}

#[test]
fn a_key_lives_in_the_pages_given_and_dies_if_the_host_writes_there() {
    let mut driver = Driver::running("cx4lx", &[]);
    let key = driver.create_key(&[(mkc::LEN, 0x1234_5678)]);
    let page = driver.given.iter().find(|&&page| driver.peek(page, mkc::LEN) == 0x1234_5678);
    driver.poke(*page.unwrap(), mkc::LEN, 0);
    assert_eq!(driver.destroy_key(key), Status::INT_ERR);
    assert_eq!(driver.host.violations(), [BadPage]);
}

#[test]
fn a_virtual_function_asks_for_no_pages_however_many_its_keys_take() {
    let mut driver = Driver::running("cx6dx-vf", &[]);
    let mut events = driver.create_eq(&[EventType::PAGE_REQUEST], 0);
    // Their lists take 128 MiB together.
    let keys = [0; 8].map(|_| driver.create_key(&free_key(1 << 20)));
    assert_eq!(driver.reclaim(100), 0);
    keys.into_iter().for_each(|key| assert_eq!(driver.destroy_key(key), Status::OK));
    assert_eq!(page_request(&driver, &mut events), None);
    assert_eq!((driver.given.len(), driver.host.violations()), (0, vec![]));
}

/// As in the netdev thread "Reclaim max 50K pages at once", of July 2024.
#[test]
fn what_the_host_leaves_of_an_offer_is_offered_again_and_each_offer_has_one_answer() {
    let mut driver = Driver::running("cx4lx", &["page-release=2000"]);
    let mut events = driver.create_eq(&[EventType::PAGE_REQUEST], 0);
    assert_eq!(page_request(&driver, &mut events), Some(2000));
    driver.give_pages(2000);
    for (offered, taken) in [(-2000, 768), (-1232, 768), (-464, 464)] {
        assert_eq!(page_request(&driver, &mut events), Some(offered));
        assert_eq!(driver.reclaim(taken), taken as usize);
    }
    assert_eq!((page_request(&driver, &mut events), driver.host.violations()), (None, vec![]));
    let again = [(cmd_in::OP_MOD, MANAGE_PAGES_TAKE)];
    assert_eq!(driver.status(Opcode::MANAGE_PAGES, &again), Status::BAD_SYS_STATE_ERR);
    assert_eq!(driver.host.violations(), [CommandOrder]);
}
