//! `reg`.

use std::time::{Duration, Instant};

use hw_defs::adapters::{Family, Product};
use hw_defs::mlx5::{PTYS_IB, Register, ptys_reg};

use crate::base::{UsageError, units};
use crate::card::experiment::{self, Needs, Objection, Plan};
use crate::card::{Card, Options, Stopped, Target};
use crate::diagnosis::{self, Flags, Source};
use crate::driver::gateway::{ConfigSpace, Gateway};
use crate::driver::{self, RegisterAnswer};
use crate::message::register;
use crate::observation::{GatewayFault, Observation, Observed, RegisterProblem};
use crate::results::{Ending, Report, Step, StepStatus};
use crate::snapshot;
use crate::sources::host::{Host, reports};

const STEP: &str = "reg";
const ICMD_TIMEOUT: Duration = Duration::from_secs(5);

/// Read a register of an mlx5 card; with --gateway, without a reset.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[command(after_help = "Examples:
  hcadiag reg 0000:01:00.0 MTMP --gateway
  hcadiag reg model:cx4lx MCIA device_address=20 size=16
  hcadiag reg model:cx6dx 0x9020")]
#[non_exhaustive]
pub struct RegPlan {
    /// The register, by name in either case or by id.
    #[arg(index = 2, value_name = "NAME")]
    pub register: String,
    /// The fields that say what to read, such as a sensor or a module.
    #[arg(index = 3, value_name = "FIELD=VALUE")]
    pub fields: Vec<String>,
    /// Its size. By default that of its layout, or else 256.
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    pub bytes: Option<u64>,
}

/// Reads a register. With [`Options::gateway`] the card is not opened or reset, and may have any
/// driver or none.
pub fn reg(target: &Target, options: &Options, plan: &RegPlan) -> Result<Report, UsageError> {
    match (options.gateway, options.bind) {
        (false, _) => experiment::run(target, options, plan),
        (true, false) => plan.by_gateway(target, options),
        (true, true) => Err(UsageError(
            "`reg --gateway` works under any driver, so leave out --bind, which resets the card"
                .to_owned(),
        )),
    }
}

impl RegPlan {
    fn request(&self) -> Result<(Register, Vec<u8>), Objection> {
        let id = register::parse(&self.register).map_err(|why| Objection::to("register", why))?;
        Ok((
            id,
            register::request(id, &self.fields, self.bytes)
                .map_err(|why| Objection::to("fields", why))?,
        ))
    }

    /// A port's speeds are asked for as Ethernet's and then as InfiniBand's, unless the user says which.
    fn read<E>(
        &self,
        (id, mut request): (Register, Vec<u8>),
        mut read: impl FnMut(Register, &[u8]) -> Result<RegisterAnswer, E>,
    ) -> Result<RegisterAnswer, E> {
        let answer = read(id, &request)?;
        if answer.is_ok()
            || id != Register::PTYS
            || self.fields.iter().any(|it| it.to_ascii_lowercase().contains("proto_mask"))
        {
            return Ok(answer);
        }
        ptys_reg::PROTO_MASK.set(&mut request, PTYS_IB.into());
        read(id, &request)
    }

    fn by_gateway(&self, target: &Target, options: &Options) -> Result<Report, UsageError> {
        let (request, mut report, started) = (self.request()?, Report::begin(STEP), Instant::now());
        let id = request.0;
        let read = |config: &dyn ConfigSpace, address| {
            let gateway = Gateway::open(config, address, &options.cancel)?;
            self.read(request, |id, request| {
                gateway.read_register(id, request, options.timeout.unwrap_or(ICMD_TIMEOUT))
            })
        };
        let (device, answer) = match *target {
            Target::Pci(_) if !options.faults.is_empty() => {
                return Err(UsageError(format!(
                    "--fault is for models only, and {target} is a PCI address"
                )));
            }
            Target::Pci(address) => match Host::this().adapter(address) {
                Ok((function, product)) => {
                    self.validate(product)?;
                    let config =
                        snapshot::open_config(function.directory()).map_err(GatewayFault::from);
                    (
                        reports::describe(&function),
                        config.and_then(|config| read(&config, Some(address))),
                    )
                }
                Err(absent) => return Ok(super::snapshot::unable(STEP, address, absent)),
            },
            Target::Model(_) => {
                let mut card = super::snapshot::open_model(target, options)?;
                (card.identity(), read(&*card.device, None))
            }
        };
        let (problem, mut ending) = match answer {
            Ok(Ok(bytes)) => {
                report.register = Some(register::decode(id, &bytes, true));
                (None, Ending::Finished)
            }
            Ok(Err(refusal)) => (Some(RegisterProblem::Refused(id, refusal)), Ending::Finished),
            Err(GatewayFault::Cancelled) => (None, Ending::Finished),
            Err(fault) => {
                let ending = if fault.is_the_cards() { Ending::Finished } else { Ending::Unable };
                (Some(RegisterProblem::Gateway(fault)), ending)
            }
        };
        let status =
            if report.register.is_some() { StepStatus::Passed } else { StepStatus::Failed };
        report.steps.push(Step::ended(
            STEP,
            status,
            started,
            "by ICMD, through the gateway".to_owned(),
        ));
        let seen = problem.map(|it| Observed {
            device: Some(device.address.clone()),
            ..Observation::Register(it).into()
        });
        report.findings = diagnosis::diagnose(seen.as_slice(), Source::Live);
        report.run.arguments =
            self.flags().and(options.flags().0).and(options.flags().1).words().collect();
        report.verdict.summary = format!("{id} was read");
        report.verdict.caveats.push(match device.simulated {
            true => "This ran on a model. It says nothing about any physical card.".to_owned(),
            false => "The card was not reset.".to_owned(),
        });
        report.device = Some(device);
        ending = options.cancel.signal().map_or(ending, Ending::Signal);
        report.conclude(ending);
        Ok(report)
    }
}

impl Plan for RegPlan {
    fn command(&self) -> &'static str {
        STEP
    }

    fn flags(&self) -> Flags {
        Flags::default()
            .positional(std::slice::from_ref(&self.register))
            .positional(&self.fields)
            .and(Flags::of(self))
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        match product.family {
            Family::Mlx5 => self.request().map(|_| Needs::default()),
            family => Err(format!("`reg` is for mlx5, and this card is {family}").into()),
        }
    }

    fn steps(&self) -> &'static [&'static str] {
        &[STEP]
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let request = self.request().map_err(|_| Stopped)?;
        let id = request.0;
        card.step(STEP, |card| {
            match self.read(request, |id, request| {
                driver::read_register(&mut *card.adapter, id, request)
            })? {
                Ok(bytes) => report.register = Some(register::decode(id, &bytes, false)),
                Err(refusal) => card
                    .observe_problem(Observation::Register(RegisterProblem::Refused(id, refusal))),
            }
            Ok("by ACCESS_REG, through the command queue".to_owned())
        })?;
        report.verdict.summary = format!("{id} was read");
        Ok(())
    }
}
