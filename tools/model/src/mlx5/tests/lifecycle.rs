//! From reset to running and back.

use std::time::Duration;

use hw_defs::mlx5::*;

use super::driver::{Driver, FieldValues, PAGE, build, card_with, input, status};
use crate::ViolationKind::*;

#[test]
fn every_card_comes_up_and_returns_every_page() {
    for card in ["cx4lx", "cx4", "cx6dx", "cx6dx-vf"] {
        let mut driver = Driver::running(card, &[]);
        let pages = driver.given.clone();
        driver.create_key(&[]);
        driver.ok(Opcode::TEARDOWN_HCA, &[]);
        while driver.reclaim(768) > 0 {}
        assert_eq!(driver.given, [0; 0], "{card}");
        driver.ok(Opcode::DISABLE_HCA, &[]);
        pages.into_iter().for_each(|page| driver.unmap(page));
        assert_eq!(driver.started(&[]).host.violations(), [], "{card}");
    }
}

#[test]
fn the_init_segment_is_what_linux_expects() {
    let mut driver = Driver::new("cx4lx", &[]);
    // Firmware 14.29.1016, interface revision 5, 32 slots of 64 bytes.
    assert_eq!(driver.host.read(0, 0x0), 29 << 16 | 14);
    assert_eq!(driver.host.read(0, 0x4), 5 << 16 | 1016);
    assert_eq!(driver.host.read(0, 0x14) & 0xfff, 0x56);
    assert_eq!(driver.read(init_seg::CMD_EXEC_TO), 0);
    assert_eq!(Driver::new("cx6dx", &[]).read(init_seg::CMD_EXEC_TO), 1 << 29 | 60);
    let count = driver.host.read(0, 0x1010);
    driver.host.advance(Duration::from_millis(1));
    assert!(driver.host.read(0, 0x1010) > count);
}

#[test]
fn a_command_out_of_order_is_refused() {
    let init_pages: FieldValues = &[(cmd_in::OP_MOD, QUERY_PAGES_INIT)];
    for (steps, opcode, fields) in [
        (0, Opcode::QUERY_ISSI, &[][..]),
        (0, Opcode::DISABLE_HCA, &[]),
        (1, Opcode::ENABLE_HCA, &[]),
        (1, Opcode::SET_HCA_CAP, &[]),
        (1, Opcode::QUERY_PAGES, init_pages),
        (2, Opcode::INIT_HCA, &[]),
        (3, Opcode::ALLOC_PD, &[]),
        (3, Opcode::TEARDOWN_HCA, &[]),
        (4, Opcode::INIT_HCA, &[]),
        (4, Opcode::SET_ISSI, &[]),
        (4, Opcode::SET_HCA_CAP, &[]),
        (4, Opcode::DISABLE_HCA, &[]),
        (5, Opcode::ALLOC_UAR, &[]),
    ] {
        let life: [fn(&mut Driver); 5] = [
            |driver| drop(driver.ok(Opcode::ENABLE_HCA, &[])),
            |driver| driver.satisfy(QUERY_PAGES_BOOT),
            |driver| driver.satisfy(QUERY_PAGES_INIT),
            |driver| drop(driver.ok(Opcode::INIT_HCA, &[])),
            |driver| drop(driver.ok(Opcode::TEARDOWN_HCA, &[])),
        ];
        let mut driver = Driver::new("cx4lx", &[]);
        life[..steps].iter().for_each(|step| step(&mut driver));
        assert_eq!(driver.status(opcode, fields), Status::BAD_SYS_STATE_ERR, "{opcode}");
        assert_eq!(driver.host.violations(), [CommandOrder], "{opcode}");
    }
}

#[test]
fn an_object_that_others_rest_on_stays() {
    let mut driver = Driver::running("cx4lx", &[]);
    let key = driver.create_key(&[]);
    driver.create_eq(&[], 0);
    let domain = [(dealloc_pd_in::PD, driver.domain)];
    let uar = [(dealloc_uar_in::UAR, driver.uar)];
    assert_eq!(driver.status(Opcode::DEALLOC_PD, &domain), Status::BAD_RES_STATE_ERR);
    assert_eq!(driver.status(Opcode::DEALLOC_UAR, &uar), Status::BAD_RES_STATE_ERR);
    assert_eq!(driver.host.violations(), [CommandOrder; 2]);
    driver.destroy_key(key);
    assert_eq!(driver.status(Opcode::DEALLOC_PD, &domain), Status::OK);
    assert_eq!(driver.status(Opcode::DEALLOC_PD, &domain), Status::BAD_RES_ERR);
}

#[test]
fn a_gift_with_a_bad_page_is_refused_whole() {
    let mut driver = Driver::running("cx4lx", &[]);
    let fresh = driver.host.allocate(PAGE);
    for bad in [fresh + 8, PAGE, fresh, driver.given[0]] {
        assert_eq!(driver.manage_pages(MANAGE_PAGES_GIVE, &[fresh, bad]), Status::BAD_PARAM_ERR);
    }
    driver.unmap(fresh);
    assert_eq!(driver.host.violations(), [BadPage; 4]);
}

#[test]
fn a_page_is_the_cards_until_it_is_returned() {
    let mut driver = Driver::running("cx4lx", &[]);
    driver.reclaim(768);
    assert!(driver.given.len() > 200, "a running card keeps its own pages");
    driver.unmap(driver.given[0]);
    assert_eq!(driver.host.violations(), [UnmappedWhileOwned]);
}

/// rdma-core closes a card in just this way.
#[test]
fn pages_may_go_after_teardown_only_if_no_command_follows() {
    let mut driver = Driver::running("cx4lx", &[]);
    driver.ok(Opcode::TEARDOWN_HCA, &[]);
    driver.unmap(driver.given[0]);
    assert_eq!(driver.host.violations(), []);
    driver.reclaim(1);
    assert_eq!(driver.host.violations(), [UnmappedWhileOwned]);
    driver.unmap(driver.given[1]);
    assert_eq!(driver.host.violations(), [UnmappedWhileOwned; 2]);
}

#[test]
fn a_fast_teardown_gives_up_the_pages_once_the_function_is_disabled() {
    let mut driver = Driver::running("cx6dx", &[]);
    driver.ok(Opcode::TEARDOWN_HCA, &[(teardown_hca_in::PROFILE, TEARDOWN_PREPARE_FAST)]);
    driver.write(init_seg::CMDQ_ADDR_L_SZ, NIC_STATE.to_dword(NIC_INTERFACE_DISABLED));
    assert_eq!(driver.read(NIC_STATE), NIC_INTERFACE_DISABLED);
    driver.unmap(driver.given[0]);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn a_function_level_reset_gives_a_fresh_card() {
    use hw_defs::pci::express;
    let mut driver = Driver::running("cx4lx", &[]);
    let key = driver.create_key(&[]);
    let control = driver.host.card.pci.capabilities.express.unwrap() + express::DEVICE_CONTROL;
    driver.host.set_config(control, express::DEVICE_CONTROL_FLR as u16);
    driver.host.restore_config();
    driver.unmap(driver.given[0]);
    driver.set_queue();
    driver.host.advance(Duration::from_millis(1));
    let mut driver = driver.started(&[]);
    assert_eq!(driver.destroy_key(key), Status::BAD_RES_ERR);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn capabilities_can_be_set_up_to_their_maximum() {
    use cmd_hca_cap::{LOG_MAX_MKEY, LOG_MAX_QP};
    let mut driver = Driver::new("cx4lx", &[]);
    driver.ok(Opcode::ENABLE_HCA, &[]);
    driver.satisfy(QUERY_PAGES_BOOT);
    assert_eq!(LOG_MAX_QP.get(&driver.capabilities(true)), 14);
    assert_eq!(driver.set_capabilities(&[(LOG_MAX_QP, 19)]), Status::BAD_PARAM_ERR);
    assert_eq!(driver.set_capabilities(&[(LOG_MAX_QP, 17), (LOG_MAX_MKEY, 3)]), Status::OK);
    let (current, maximum) = (driver.capabilities(true), driver.capabilities(false));
    assert_eq!([LOG_MAX_QP.get(&current), LOG_MAX_QP.get(&maximum)], [17, 18]);
    assert_eq!(LOG_MAX_MKEY.get(&current), 24, "it is read-only");
}

/// Linux's `uar2pfn` gives the place of each UAR on a host with 64 KiB pages.
#[test]
fn doorbells_are_where_the_uar_page_size_puts_them() {
    for (uar_4k, stride) in [(0, 64 << 10), (1, PAGE)] {
        let changes = [(cmd_hca_cap::LOG_UAR_PAGE_SZ, 4), (cmd_hca_cap::UAR_4K, uar_4k)];
        let mut driver = Driver::new("cx6dx-vf", &[]).started(&changes);
        assert_eq!(driver.uar * stride, 64 << 10);
        let doorbell = EQ_DOORBELL_NUMBER.to_dword(driver.create_eq(&[], 0).number as u32);
        driver.host.write(0, driver.uar * stride + 0x40, doorbell);
        assert_eq!(driver.host.violations(), []);
        driver.host.write(0, driver.uar * stride + PAGE + 0x40, doorbell);
        assert_eq!(driver.host.violations(), [RegisterAccess]);

        // The BAR has 16 such pages, and the first is the init segment.
        (2..16).for_each(|_| drop(driver.ok(Opcode::ALLOC_UAR, &[])));
        assert_eq!(driver.status(Opcode::ALLOC_UAR, &[]), Status::LIM_ERR);
    }
}

fn read_register(driver: &mut Driver, register: Register, request: &[u8]) -> Option<Vec<u8>> {
    let id = (access_register_in::REGISTER_ID, register.0.into());
    let header = input(Opcode::ACCESS_REG, &[(cmd_in::OP_MOD, ACCESS_REG_READ), id]);
    let output = driver.exchange(0, &[&header, request].concat(), 256);
    (status(&output) == Status::OK).then(|| output[access_register_out::BYTES..].to_vec())
}

/// The steps of Linux's `mlx5_fw_version_query`.
#[test]
fn flash_shows_the_running_and_the_pending_firmware() {
    let mut card = card_with("cx6dx", &[]);
    card.mlx5.as_mut().unwrap().pending_firmware = Some("22.45.1".to_owned().try_into().unwrap());
    let mut driver = Driver::with_card(card, &[]).started(&[]);
    let (component, state) = (0..)
        .map(|index| build(mcqs_reg::BYTES, &[(mcqs_reg::COMPONENT_INDEX, index)]))
        .map(|request| read_register(&mut driver, Register::MCQS, &request).unwrap())
        .find(|reply| mcqs_reg::IDENTIFIER.get(reply) == MCQS_BOOT_IMAGE)
        .map(|reply| (mcqs_reg::COMPONENT_INDEX.get(&reply), reply))
        .unwrap();
    assert_eq!(mcqs_reg::COMPONENT_UPDATE_STATE.get(&state), MCQS_STATE_PENDING_RESET);
    let versions = [0, 1].map(|pending| {
        let request = [
            (mcqi_reg::COMPONENT_INDEX, component),
            (mcqi_reg::READ_PENDING_COMPONENT, pending),
            (mcqi_reg::INFO_TYPE, MCQI_INFO_VERSION),
            (mcqi_reg::DATA_SIZE, mcqi_version::BYTES as u64),
        ];
        let reply = read_register(&mut driver, Register::MCQI, &build(mcqi_reg::BYTES, &request));
        mcqi_reg::DATA.at(mcqi_version::VERSION).get(&reply.unwrap())
    });
    assert_eq!(versions, [0x162c_040c, 0x162d_0001]);
    assert_eq!(read_register(&mut driver, Register::MCC, &[0; 64]), None);
}

#[test]
fn the_adapter_knows_its_psid() {
    let output = Driver::running("cx4lx", &[]).ok(Opcode::QUERY_ADAPTER, &[]);
    assert_eq!(&output[256..272], b"MT_2420110034\0\0\0");
}
