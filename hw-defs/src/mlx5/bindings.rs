//! Each opcode with its input and output, and each register with its layout.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::*;
use crate::adapters::Family;
use crate::{Command, Encoded, Layout, Schema, Structure};

/// The input of an mlx5 command: the whole message, but for a list that may follow it.
pub trait Input: Command + IntoBytes + Immutable {
    /// The opcode with which it starts.
    const OPCODE: Opcode;
}

/// The layout of a register.
pub trait RegisterData: Structure {
    /// Its id.
    const ID: Register;
    /// What ACCESS_REG gives back, which may be longer than what it takes.
    type Reply: FromBytes + IntoBytes + KnownLayout + Immutable + Unaligned + Copy;
}

macro_rules! commands {
    ($($opcode:ident: $input:ident => $output:ident;)*) => {
        $(impl Command for $input {
            type Output = $output;

            #[inline]
            fn encode(&self) -> Encoded<'_> {
                encode(self)
            }
        }

        impl Input for $input {
            const OPCODE: Opcode = Opcode::$opcode;
        })*

        impl Opcode {
            /// The schemas of the input and of the output, where they are known.
            pub const fn schemas(self) -> Option<(&'static Schema, &'static Schema)> {
                match self {
                    $(Self::$opcode => Some(($input::SCHEMA, $output::SCHEMA)),)*
                    _ => None,
                }
            }
        }
    };
}

macro_rules! registers {
    ($($id:ident: $data:ident => $reply:ident;)*) => {
        $(impl RegisterData for $data {
            const ID: Register = Register::$id;
            type Reply = $reply;
        })*

        impl Register {
            /// Its layout, where it is known.
            pub const fn schema(self) -> Option<&'static Schema> {
                match self {
                    $(Self::$id => Some($data::SCHEMA),)*
                    _ => None,
                }
            }
        }
    };
}

commands! {
    ENABLE_HCA: EnableHcaIn => EnableHcaOut;
    DISABLE_HCA: DisableHcaIn => DisableHcaOut;
    QUERY_ISSI: QueryIssiIn => QueryIssiOut;
    SET_ISSI: SetIssiIn => SetIssiOut;
    QUERY_PAGES: QueryPagesIn => QueryPagesOut;
    MANAGE_PAGES: ManagePagesIn => ManagePagesOut;
    QUERY_HCA_CAP: QueryHcaCapIn => QueryHcaCapOut;
    SET_HCA_CAP: SetHcaCapIn => SetHcaCapOut;
    INIT_HCA: InitHcaIn => InitHcaOut;
    TEARDOWN_HCA: TeardownHcaIn => TeardownHcaOut;
    QUERY_ADAPTER: QueryAdapterIn => QueryAdapterOut;
    SET_DRIVER_VERSION: SetDriverVersionIn => SetDriverVersionOut;
    NOP: NopIn => NopOut;
    ACCESS_REG: AccessRegisterIn => AccessRegisterOut;
    QUERY_NIC_VPORT_CONTEXT: QueryNicVportContextIn => QueryNicVportContextOut;
    MODIFY_NIC_VPORT_CONTEXT: ModifyNicVportContextIn => ModifyNicVportContextOut;
    ALLOC_UAR: AllocUarIn => AllocUarOut;
    DEALLOC_UAR: DeallocUarIn => DeallocUarOut;
    ALLOC_PD: AllocPdIn => AllocPdOut;
    DEALLOC_PD: DeallocPdIn => DeallocPdOut;
    CREATE_EQ: CreateEqIn => CreateEqOut;
    DESTROY_EQ: DestroyEqIn => DestroyEqOut;
    QUERY_EQ: QueryEqIn => QueryEqOut;
    CREATE_MKEY: CreateMkeyIn => CreateMkeyOut;
    QUERY_MKEY: QueryMkeyIn => QueryMkeyOut;
    DESTROY_MKEY: DestroyMkeyIn => DestroyMkeyOut;
    QUERY_SPECIAL_CONTEXTS: QuerySpecialContextsIn => QuerySpecialContextsOut;
    CREATE_CQ: CreateCqIn => CreateCqOut;
    DESTROY_CQ: DestroyCqIn => DestroyCqOut;
    QUERY_CQ: QueryCqIn => QueryCqOut;
    CREATE_QP: CreateQpIn => CreateQpOut;
    DESTROY_QP: DestroyQpIn => DestroyQpOut;
    RST2INIT_QP: Rst2InitQpIn => Rst2InitQpOut;
    INIT2RTR_QP: Init2RtrQpIn => Init2RtrQpOut;
    RTR2RTS_QP: Rtr2RtsQpIn => Rtr2RtsQpOut;
    TO_RST_QP: Qp2RstIn => Qp2RstOut;
    TO_ERR_QP: Qp2ErrIn => Qp2ErrOut;
    ALLOC_XRCD: AllocXrcdIn => AllocXrcdOut;
    DEALLOC_XRCD: DeallocXrcdIn => DeallocXrcdOut;
    CREATE_XRC_SRQ: CreateXrcSrqIn => CreateXrcSrqOut;
    DESTROY_XRC_SRQ: DestroyXrcSrqIn => DestroyXrcSrqOut;
    CREATE_RMP: CreateRmpIn => CreateRmpOut;
    DESTROY_RMP: DestroyRmpIn => DestroyRmpOut;
    QUERY_HCA_VPORT_CONTEXT: QueryHcaVportContextIn => QueryHcaVportContextOut;
    QUERY_HCA_VPORT_GID: QueryHcaVportGidIn => QueryHcaVportGidOut;
    QUERY_HCA_VPORT_PKEY: QueryHcaVportPkeyIn => QueryHcaVportPkeyOut;
    MAD_IFC: MadIfcIn => MadIfcOut;
}

registers! {
    HOST_ENDIANNESS: HostEndiannessReg => HostEndiannessReg;
    MCAM: McamReg => McamReg;
    MCQS: McqsReg => McqsReg;
    MCQI: McqiReg => McqiReply;
    DTOR: DtorReg => DtorReg;
    MGIR: MgirReg => MgirReg;
    MTCAP: MtcapReg => MtcapReg;
    MTMP: MtmpReg => MtmpReg;
    MPEIN: MpeinReg => MpeinReg;
    MPCNT: MpcntReg => MpcntReg;
    MCIA: MciaReg => MciaReg;
    PMAOS: PmaosReg => PmaosReg;
    PMLP: PmlpReg => PmlpReg;
    PAOS: PaosReg => PaosReg;
    PTYS: PtysReg => PtysReg;
    PMTU: PmtuReg => PmtuReg;
    PVLC: PvlcReg => PvlcReg;
    NODE_DESC: NodeDescReg => NodeDescReg;
}

impl Opcode {
    /// The layouts of the input and of the output, where they are known.
    #[inline]
    pub const fn layouts(self) -> Option<(Layout, Layout)> {
        match self.schemas() {
            Some((input, output)) => Some((input.layout, output.layout)),
            None => None,
        }
    }
}

impl AccessRegisterIn {
    /// The start of every ACCESS_REG, which the register's bytes follow.
    pub fn of(register: Register, method: RegisterMethod) -> Self {
        Self::new().with_register_id(register).with_op_mod(method)
    }
}

/// ACCESS_REG on a register whose layout is known.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct AccessReg<R> {
    header: AccessRegisterIn,
    data: R,
}

/// The reply to [`AccessReg`].
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct AccessRegReply<R> {
    /// The command's status.
    pub header: AccessRegisterOut,
    /// The register.
    pub data: R,
}

impl<R: RegisterData> AccessReg<R> {
    /// Reads the register. `selectors` has the fields that say what to read, such as a port.
    pub fn read(selectors: R) -> Self {
        Self { header: AccessRegisterIn::of(R::ID, RegisterMethod::READ), data: selectors }
    }

    /// Writes the register.
    pub fn write(data: R) -> Self {
        Self { header: AccessRegisterIn::of(R::ID, RegisterMethod::WRITE), data }
    }
}

impl<R: RegisterData> Command for AccessReg<R> {
    type Output = AccessRegReply<R::Reply>;

    fn encode(&self) -> Encoded<'_> {
        encode(self)
    }
}

impl<R: RegisterData> Input for AccessReg<R> {
    const OPCODE: Opcode = Opcode::ACCESS_REG;
}

#[inline]
fn encode<I: Input>(input: &I) -> Encoded<'_> {
    Encoded {
        families: &[Family::Mlx5],
        opcode: I::OPCODE.0,
        modifier: CmdIn::copied_from(input.as_bytes()).op_mod(),
        input_modifier: 0,
        immediate: 0,
        input: input.as_bytes(),
        has_immediate_output: false,
    }
}
