//! What `mlx5_ib` asks of a port. The sizes of the tables are those of Linux's `driver.h`.

use hw_defs::mlx5::*;

use super::driver::{Driver, card_with, input, status};

const WHOLE: u64 = WHOLE_TABLE as u64;

/// The status, and what follows the header.
fn entries(driver: &mut Driver, opcode: Opcode, index: u64, bytes: usize) -> (Status, Vec<u8>) {
    let asked = input(opcode, &[(query_hca_vport_gid_in::GID_INDEX, index)]);
    let output = driver.exchange(0, &asked, 16 + bytes);
    (status(&output), output[16..16 + bytes].to_vec())
}

#[test]
fn the_first_gid_is_the_port_guid_in_the_default_subnet() {
    let mut driver = Driver::running("cx4", &[]);
    let reply = driver.ok(Opcode::QUERY_HCA_VPORT_CONTEXT, &[]);
    let guid = hca_vport_context::PORT_GUID.get(&reply[16..]);
    assert_ne!(guid, 0);
    let first = [0xfe80 << 48, guid].map(u64::to_be_bytes).concat();
    let mut gid = |index, bytes| entries(&mut driver, Opcode::QUERY_HCA_VPORT_GID, index, bytes);
    assert_eq!(gid(0, 16), (Status::OK, first.clone()));
    assert_eq!(gid(7, 16), (Status::OK, vec![0; 16]));
    assert_eq!(gid(WHOLE, 128), (Status::OK, [first, vec![0; 112]].concat()));
    assert_eq!(gid(8, 16).0, Status::BAD_PARAM_ERR);
    assert_eq!(gid(WHOLE, 127).0, Status::BAD_OUTP_LEN_ERR);
}

#[test]
fn the_table_of_partition_keys_has_the_size_of_its_capability() {
    for (doublings, size) in [(0, 128), (1, 256), (0xffff, 4096)] {
        let card = card_with("cx4lx", &[("pkey_table_size", doublings)]);
        let mut driver = Driver::with_card(card, &[]).started(&[]);
        let mut pkey = |index| entries(&mut driver, Opcode::QUERY_HCA_VPORT_PKEY, index, 4);
        assert_eq!(pkey(0), (Status::OK, vec![0, 0, 0xff, 0xff]));
        assert_eq!(pkey(size - 1), (Status::OK, vec![0; 4]));
        assert_eq!(pkey(size).0, Status::BAD_PARAM_ERR);
    }
}

#[test]
fn a_port_that_the_function_lacks_is_refused() {
    use query_hca_vport_context_in::{OTHER_VPORT, PORT_NUM};
    for (card, fields) in
        [("cx4", &[(PORT_NUM, 2)][..]), ("cx4", &[(OTHER_VPORT, 1)]), ("cx4lx", &[])]
    {
        let mut driver = Driver::running(card, &[]);
        for opcode in [Opcode::QUERY_HCA_VPORT_CONTEXT, Opcode::QUERY_HCA_VPORT_GID] {
            assert_eq!(driver.status(opcode, fields), Status::BAD_PARAM_ERR, "{card} {opcode}");
        }
    }
}

/// By `ib_mad.h`: GetResp is 0x81, and an unsupported method and attribute is status 0xc.
#[test]
fn a_management_packet_is_answered_as_unsupported() {
    let mut driver = Driver::running("cx4", &[]);
    let mut asked = input(Opcode::MAD_IFC, &[(mad_ifc_in::PORT, 1)]);
    asked[16..20].copy_from_slice(&[1, 4, 1, 1]);
    assert_eq!(driver.exchange(0, &asked, mad_ifc_out::BYTES)[16..22], [1, 4, 1, 0x81, 0, 0xc]);
    assert_eq!(driver.status(Opcode::MAD_IFC, &[(mad_ifc_in::PORT, 2)]), Status::BAD_PARAM_ERR);
}
