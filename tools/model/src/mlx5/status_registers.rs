//! The registers that describe the card. Their figures are made up, but for those of its card file:
//! it is a cool card with a clean link, whose one port has a copper cable and no peer.

use hw_defs::mlx5::{
    I2C_ADDR_LOW, MCIA_USUAL_BYTES, MciaReg, MgirReg, MpcntReg, MpeinReg, MtcapReg, MtmpReg,
    NodeDescReg, PTYS_EN, PTYS_IB, PaosReg, PmaosReg, PmlpReg, PmtuReg, PtysReg, PvlcReg,
};

use super::copy_what_fits;
use super::function::Function;
use super::refusal::{Outcome, parameter};

/// In eighths of a degree: 45.5, 52 and 105 °C.
const TEMPERATURES: [u16; 3] = [364, 416, 840];
const ENABLED: u8 = 1;
const PORT_DOWN: u8 = 2;
const SUFFICIENT_POWER: u8 = 1;
/// 10GBASE-CR and 25GBASE-CR, of `enum mlx5e_link_mode`.
const ETHERNET_SPEEDS: u32 = 1 << 12 | 1 << 27;
/// SDR to EDR, and 1x and 4x.
const INFINIBAND_SPEEDS: u16 = 0x3f;
const INFINIBAND_WIDTHS: u16 = 0x5;
const INFINIBAND_MTU: u16 = 4096;
/// Lanes 0 to 3: `MLX5_VL_HW_0_3` of `mlx5_ib`.
const VIRTUAL_LANES: u8 = 4;
/// By SFF-8472: an SFP, a copper pigtail at byte 2, and its vendor at byte 20.
const EEPROM: &[u8] = b"\x03\x04\x21\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0SIMULATED       ";

impl Function {
    pub(super) fn mgir(&self, _: MgirReg) -> Outcome<MgirReg> {
        let (profile, version) = (&self.profile, self.profile.firmware);
        let mut mgir = MgirReg::new()
            .with_device_id(profile.device_id)
            .with_hw_dev_id(profile.chip().map_or(0, |chip| chip.id))
            .with_num_ports(1)
            .with_extended_major(version.major.into())
            .with_extended_minor(version.minor.into())
            .with_extended_sub_minor(version.sub.into());
        copy_what_fits(mgir.psid_mut(), profile.psid.as_bytes());
        Ok(mgir)
    }

    pub(super) fn mpein(&self, asked: MpeinReg) -> Outcome<MpeinReg> {
        let (generation, width) = self.profile.link;
        // Bit 3 stands for no generation.
        let speed = 1_u16 << if generation > 3 { generation } else { generation.saturating_sub(1) };
        Ok(asked
            .with_link_width_enabled(width)
            .with_link_width_active(width)
            .with_link_speed_enabled(speed)
            .with_link_speed_active(speed)
            .with_num_of_pfs(1)
            .with_pwr_status(SUFFICIENT_POWER)?)
    }

    pub(super) fn ptys(&self, asked: PtysReg) -> Outcome<PtysReg> {
        port(asked.local_port())?;
        let is_ethernet = !self.is_infiniband();
        let own = if is_ethernet { PTYS_EN } else { PTYS_IB };
        parameter(asked.proto_mask() == own, "the port has another protocol")?;
        Ok(match is_ethernet {
            true => asked
                .with_eth_proto_capability(ETHERNET_SPEEDS)
                .with_eth_proto_admin(ETHERNET_SPEEDS),
            false => asked
                .with_ib_proto_capability(INFINIBAND_SPEEDS)
                .with_ib_proto_admin(self.ib_proto_admin.get().unwrap_or(INFINIBAND_SPEEDS))
                .with_ib_link_width_capability(INFINIBAND_WIDTHS)
                .with_ib_link_width_admin(INFINIBAND_WIDTHS),
        })
    }

    /// iPXE holds an InfiniBand port to SDR.
    pub(super) fn set_ptys(&self, asked: PtysReg) -> Outcome<PtysReg> {
        let (now, speeds) = (self.ptys(asked)?, asked.ib_proto_admin());
        let is_speed =
            now.proto_mask() == PTYS_IB && asked.ib_link_width_admin() == now.ib_link_width_admin();
        parameter(is_speed, "the model can set only InfiniBand's speeds")?;
        parameter(speeds != 0 && speeds & !INFINIBAND_SPEEDS == 0, "the port has no such speed")?;
        self.ib_proto_admin.set(Some(speeds));
        self.ptys(asked)
    }
}

pub(super) fn mtcap(asked: MtcapReg) -> Outcome<MtcapReg> {
    Ok(asked.with_sensor_count(1)?.with_internal_sensor_count(1).with_sensor_map(1))
}

pub(super) fn mtmp(asked: MtmpReg) -> Outcome<MtmpReg> {
    parameter(asked.sensor_index() == 0, "the card has no such sensor")?;
    let [now, highest, threshold] = TEMPERATURES;
    Ok(asked
        .with_temperature(now)
        .with_mte(true)
        .with_max_temperature(highest)
        .with_temp_threshold_hi(threshold)
        .with_sensor_name_hi(u32::from_be_bytes(*b"asic")))
}

pub(super) fn mpcnt(asked: MpcntReg) -> Outcome<MpcntReg> {
    parameter(asked.grp() == 0, "the model has no such group of counters")?;
    Ok(asked.with_counter_set([0; _]))
}

pub(super) fn mcia(mut asked: MciaReg) -> Outcome<MciaReg> {
    module(asked.module())?;
    parameter(asked.size() <= MCIA_USUAL_BYTES, "that is more than one access gives")?;
    let is_first_page = (asked.i2c_device_address(), asked.page_number()) == (I2C_ADDR_LOW, 0);
    let stored = EEPROM.get(asked.device_address().into()..).filter(|_| is_first_page);
    let size = usize::from(asked.size());
    asked.dwords_mut().fill(0);
    copy_what_fits(&mut asked.dwords_mut()[..size], stored.unwrap_or_default());
    Ok(asked)
}

pub(super) fn pmaos(asked: PmaosReg) -> Outcome<PmaosReg> {
    module(asked.module())?;
    Ok(asked.with_admin_status(ENABLED)?.with_oper_status(ENABLED)?)
}

pub(super) fn pmlp(asked: PmlpReg) -> Outcome<PmlpReg> {
    port(asked.local_port()).map(|()| asked.with_width(1))
}

pub(super) fn paos(asked: PaosReg) -> Outcome<PaosReg> {
    port(asked.local_port())?;
    Ok(asked.with_admin_status(ENABLED)?.with_oper_status(PORT_DOWN)?)
}

pub(super) fn pmtu(asked: PmtuReg) -> Outcome<PmtuReg> {
    port(asked.local_port())?;
    Ok(asked
        .with_max_mtu(INFINIBAND_MTU)
        .with_admin_mtu(INFINIBAND_MTU)
        .with_oper_mtu(INFINIBAND_MTU))
}

pub(super) fn pvlc(asked: PvlcReg) -> Outcome<PvlcReg> {
    port(asked.local_port())?;
    Ok(asked.with_vl_hw_cap(VIRTUAL_LANES)?.with_vl_admin(VIRTUAL_LANES)?)
}

pub(super) fn node_desc() -> NodeDescReg {
    let mut register = NodeDescReg::new();
    copy_what_fits(register.node_description_mut(), b"simulated adapter");
    register
}

fn port(number: u8) -> Outcome {
    parameter(number == 1, "the function has no such port")
}

fn module(number: u8) -> Outcome {
    parameter(number == 0, "the card has no such module")
}
