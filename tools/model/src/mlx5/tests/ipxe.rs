//! What iPXE's golan does and Linux does not. The numbers are those of its `CIB_PRM.h` and `mlx_utils`.

use hw_defs::mlx5::*;

use super::driver::{Driver, input, status};

#[test]
fn capabilities_can_be_set_with_their_first_256_bytes() {
    let mut driver = Driver::new("cx4", &[]);
    driver.ok(Opcode::ENABLE_HCA, &[]);
    driver.satisfy(QUERY_PAGES_BOOT);
    let mut wanted = driver.capabilities(true);
    cmd_hca_cap::LOG_MAX_QP.set(&mut wanted, 1);
    let set = [&input(Opcode::SET_HCA_CAP, &[])[..16], &wanted[..256]].concat();
    assert_eq!(status(&driver.exchange(0, &set[..268], 16)), Status::BAD_INP_LEN_ERR);
    assert_eq!(status(&driver.exchange(0, &set, 16)), Status::OK);
    assert_eq!(driver.capabilities(true), wanted);
}

#[test]
fn an_infiniband_port_keeps_the_speeds_that_it_is_given() {
    let mut driver = Driver::running("cx4", &[]);
    let mut ptys = |method: RegisterMethod, speeds| {
        let header = [(cmd_in::OP_MOD, method.0.into()), (access_register_in::REGISTER_ID, 0x5004)];
        let mut register = [0; 64];
        (register[1], register[3], register[29], register[31]) = (1, 1, 0x5, speeds);
        let request = [&input(Opcode::ACCESS_REG, &header)[..16], &register].concat();
        let output = driver.exchange(0, &request, request.len());
        (status(&output) == Status::OK).then(|| output[16 + 31])
    };
    assert_eq!(ptys(RegisterMethod::WRITE, 1), Some(1));
    assert_eq!([0, 0x80].map(|speeds| ptys(RegisterMethod::WRITE, speeds)), [None; 2]);
    assert_eq!(ptys(RegisterMethod::READ, 0), Some(1));
}

#[test]
fn the_gateway_takes_a_space_in_16_bits() {
    let mut host = Driver::new("cx4", &[]).host;
    host.device.config_write(0xcc, &1u32.to_le_bytes());
    host.set_config(0xc4, 0xa);
    assert_eq!(host.config(0xc4), 0x2000_000a);
    assert_eq!(host.violations(), []);
}

#[test]
fn a_command_may_follow_the_queues_address_at_once() {
    let mut driver = Driver::new("cx4", &[]);
    driver.set_queue();
    assert_eq!(driver.read(init_seg::INITIALIZING), 0x8000_0000);
    driver.ok(Opcode::ENABLE_HCA, &[]);
    assert_eq!(driver.host.violations(), []);
}
