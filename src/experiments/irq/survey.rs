//! Tests interrupts one by one, and keeps what their failures have in common.

use std::time::Duration;

use hw_defs::adapters::Family;

use super::probe::{Fate, Prober};
use crate::base::units;
use crate::bus::{BusError, HostIrq, RouteChange};
use crate::card::Card;
use crate::driver::{DriverError, Probe, Result};
use crate::observation::{Command, IrqProblem, Limit, Route, Undelivered};
use crate::results::{IrqMode, IrqRow, IrqStatus, Latencies};

/// Each loss costs a deadline, so a vector that loses some is left after this many.
const MAX_LOSSES: u64 = 3;
/// After this many losses in a row the deadline shrinks, or a dead mode would take minutes.
const LOSSES_BEFORE_HASTE: u32 = 2;
const HASTY: Duration = Duration::from_millis(50);

pub(super) struct Survey {
    count: u64,
    cpus: Vec<u32>,
    limit: Limit,
    command_timeout: Option<Duration>,
    probe: Probe,
    losses_in_a_row: u32,
    has_interrupted: bool,
    storm: bool,
    pub(super) rows: Vec<IrqRow>,
    pub(super) problems: Vec<IrqProblem>,
}

impl Survey {
    pub(super) fn new(
        count: u64,
        cpus: Vec<u32>,
        limit: Limit,
        command_timeout: Option<Duration>,
    ) -> Self {
        Self {
            count,
            cpus,
            limit,
            command_timeout,
            probe: Probe::Nop,
            losses_in_a_row: 0,
            has_interrupted: false,
            storm: false,
            rows: Vec::new(),
            problems: Vec::new(),
        }
    }

    /// Whether NOP raised nothing on this firmware, so that a query stood in for it.
    pub(super) fn used_query(&self) -> bool {
        self.probe == Probe::Query
    }

    pub(super) fn saw_storm(&self) -> bool {
        self.storm
    }

    /// Tests these vectors of a mode, or all of them, while watching all.
    pub(super) fn test_mode(
        &mut self,
        card: &mut Card,
        mode: IrqMode,
        vectors: Option<&[u32]>,
    ) -> Result<()> {
        // A card has one MSI message for all its EQs.
        let offered =
            card.device.vector_count(mode).min(if mode == IrqMode::Msix { u32::MAX } else { 1 });
        let vectors = vectors.map_or_else(|| (0..offered.max(1)).collect(), <[u32]>::to_vec);
        let (enabled, shortage) = enable(card, mode, offered);
        self.losses_in_a_row = 0;
        for &vector in &vectors {
            let route = Route { mode, vector };
            if self.storm {
                self.skip(route, "an interrupt storm hides every other interrupt");
            } else if vector >= offered && offered > 0 {
                self.skip(
                    route,
                    &format!("the function has only {}", units::counted(offered, "vector")),
                );
            } else if vector >= enabled {
                self.skip(route, &shortage);
            } else {
                let is_last = !vectors.iter().any(|&later| later > vector && later < enabled);
                self.test_route(card, route, is_last)?;
            }
        }
        Ok(card.device.disable_interrupts()?)
    }

    /// As [`Survey::test_mode`], but not where the test could harm another device.
    ///
    /// VFIO shares a line through the PCI 2.3 masking bits. `ib_mthca` never uses them, and on mlx4
    /// they are broken. If they fail, the kernel shuts the line off for all its devices.
    pub(super) fn test_mode_unasked(
        &mut self,
        card: &mut Card,
        mode: IrqMode,
        vectors: Option<&[u32]>,
    ) -> Result<()> {
        let sharers = card.device.intx_sharers();
        if mode != IrqMode::Intx || card.product.family != Family::Mthca || sharers.is_empty() {
            return self.test_mode(card, mode, vectors);
        }
        let reason = format!(
            "its line is shared with {}, and an InfiniHost may not mask INTx as VFIO expects; `irq --mode intx` takes that risk, and `vfio_pci.nointxmask=1` avoids it on a line of its own",
            sharers.join(", ")
        );
        self.skip(Route { mode, vector: 0 }, &reason);
        Ok(())
    }

    fn skip(&mut self, route: Route, reason: &str) {
        let mut row = IrqRow::new(route, None);
        row.end(IrqStatus::Untested, reason);
        self.rows.push(row);
    }

    fn test_route(&mut self, card: &mut Card, route: Route, is_last: bool) -> Result<()> {
        let eq = match card.adapter.route_events(route) {
            Err(DriverError::Unsupported(reason)) => {
                self.skip(route, &reason.to_string());
                return Ok(());
            }
            other => other?,
        };
        let mut prober = Prober {
            route,
            irq_limit: self.limit,
            command_timeout: self.command_timeout,
            spurious: 0,
        };
        prober.settle(card)?;
        let cpus: Vec<Option<u32>> = if self.cpus.is_empty() {
            vec![None]
        } else {
            self.cpus.iter().copied().map(Some).collect()
        };
        for cpu in cpus {
            let mut row = IrqRow { eq: Some(eq), ..IrqRow::new(route, cpu) };
            let outcome = self.test_on_host(card, &mut prober, &mut row);
            if cpu.is_some() {
                card.device.review_routes(Some(route.vector), RouteChange::Restored);
            }
            match outcome {
                Ok(()) => {}
                Err(DriverError::Cancelled) => row.end(IrqStatus::Untested, "stopped by a signal"),
                Err(_) => {
                    row.end(IrqStatus::Untested, "the command failed before it could interrupt")
                }
            }
            self.rows.push(row);
            outcome?;
        }
        if (is_last || prober.spurious > 1)
            && let Some(route) = prober.watch_for_storm(card)?
        {
            self.storm = true;
            self.problems.push(IrqProblem::Storm { route, spurious: prober.spurious });
            for row in self.rows.iter_mut().filter(|row| row.route() == route) {
                row.end(IrqStatus::Failed, "it keeps interrupting with no event");
            }
        }
        card.adapter.unroute_events()
    }

    /// Fills a row, with what the host saw of it and, where asked, steered to a CPU.
    fn test_on_host(
        &mut self,
        card: &mut Card,
        prober: &mut Prober,
        row: &mut IrqRow,
    ) -> Result<()> {
        let name = card.device.host_irq_name(prober.route);
        let read = || HostIrq::read(name.as_deref()?);
        let Some(irq) = read() else {
            self.send(card, prober, row, self.count)?;
            if row.steered_to.is_some() {
                row.end(IrqStatus::Untested, "it has no host IRQ to steer");
            }
            return Ok(());
        };
        (row.host_irq, row.remapped, row.chip) =
            (Some(irq.number), irq.is_remapped(), Some(irq.chip.clone()));
        let steering = row.steered_to.map(|cpu| irq.steer(cpu));
        let vector = Some(prober.route.vector);
        if let Some(Ok(_)) = steering {
            card.device.review_routes(vector, RouteChange::Steered);
            // Without remapping, x86 moves an interrupt only when it next fires.
            let mut unrecorded = row.clone();
            let warmed_up = self.send(card, prober, &mut unrecorded, 1);
            card.device.review_routes(vector, RouteChange::Moved);
            if warmed_up.is_err() || unrecorded.status == IrqStatus::Failed {
                *row = unrecorded;
                return warmed_up;
            }
        }
        let (before, affinity_before) = (read(), irq.effective_affinity());
        self.send(card, prober, row, self.count)?;
        card.device.review_routes(vector, RouteChange::Moved);
        let taken = read()
            .zip(before)
            .map(|(after, before)| after.taken_since(&before))
            .unwrap_or_default();
        row.host_count = Some(taken.iter().map(|&(_, count)| count).sum());
        row.cpu = taken.iter().max_by_key(|&&(_, count)| count).map(|&(cpu, _)| cpu);

        let (Some(cpu), Some(steering)) = (row.steered_to, steering) else { return Ok(()) };
        let arrived: Vec<u32> = taken.iter().map(|&(cpu, _)| cpu).collect();
        match (&steering, affinity_before, irq.effective_affinity()) {
            (Err(error), ..) => {
                row.end(IrqStatus::Untested, format!("it could not be steered: {error}"))
            }
            (_, Err(error), _) | (_, _, Err(error)) => {
                row.end(
                    IrqStatus::Untested,
                    format!("its effective affinity is unreadable: {error}"),
                );
            }
            (_, Ok(before), Ok(after)) if before != after || !after.contains(&cpu) => {
                row.end(
                    IrqStatus::Untested,
                    "something else, such as irqbalance, changed its affinity",
                );
            }
            (_, Ok(expected), _) if arrived.iter().any(|cpu| !expected.contains(cpu)) => {
                row.end(IrqStatus::Failed, "another CPU took it");
                self.problems.push(IrqProblem::WrongCpu {
                    route: prober.route,
                    host_irq: irq.number,
                    expected,
                    arrived,
                });
            }
            _ if arrived.is_empty() => {
                row.end(IrqStatus::Untested, "the host counted it on no CPU")
            }
            _ => {}
        }
        Ok(())
    }

    fn send(
        &mut self,
        card: &mut Card,
        prober: &mut Prober,
        row: &mut IrqRow,
        count: u64,
    ) -> Result<()> {
        let mut latencies = Latencies::default();
        while row.sent < count && row.sent - row.received < MAX_LOSSES {
            if card.device.cancel().is_requested() {
                return Err(DriverError::Cancelled);
            }
            let hasty = self.losses_in_a_row >= LOSSES_BEFORE_HASTE && row.received == 0;
            prober.irq_limit.used =
                if hasty { self.limit.used.min(HASTY) } else { self.limit.used };
            row.sent += 1;
            match self.send_confirmed(card, prober)? {
                (Fate::Received(latency), _) => {
                    row.received += 1;
                    self.losses_in_a_row = 0;
                    latencies.record(latency);
                }
                (Fate::Lost { elsewhere: Some(arrived), .. }, _) => {
                    row.end(IrqStatus::Failed, format!("it arrived on vector {arrived}"));
                    self.problems.push(IrqProblem::WrongVector { route: prober.route, arrived });
                    break;
                }
                (Fate::Lost { command, pending, .. }, confirmed_by) => {
                    self.losses_in_a_row += 1;
                    row.end(
                        IrqStatus::Failed,
                        format!(
                            "event written, no interrupt in {}",
                            units::duration(prober.irq_limit.used)
                        ),
                    );
                    let lost = Undelivered {
                        routes: vec![prober.route],
                        command,
                        limit: self.limit,
                        pending,
                        confirmed_by,
                        working: Vec::new(),
                        intermittent: false,
                    };
                    self.add_loss(lost);
                    if row.received == 0 {
                        break;
                    }
                }
            }
        }
        row.latency = latencies.summary();
        if row.received == count {
            row.status = IrqStatus::Passed;
        }
        Ok(())
    }

    /// The vendor's manual has NOP complete by event (by the notes of glennswest/stormnic-mlx5), but
    /// Linux never sends it to mlx5. So there a query gets a say in the first failure. If it
    /// interrupts where no NOP has, it stands in for NOP from then on; if not, it is given too.
    fn send_confirmed(
        &mut self,
        card: &mut Card,
        prober: &mut Prober,
    ) -> Result<(Fate, Option<Command>)> {
        let first = prober.send(card, self.probe);
        let doubtful = match &first {
            Ok(Fate::Lost { elsewhere: None, .. }) => self.first_loss().is_none(),
            Err(DriverError::Timeout(stall)) => stall.progress.completed == Some(true),
            _ => false,
        };
        self.has_interrupted |= matches!(first, Ok(Fate::Received(_)));
        if !doubtful || card.product.family != Family::Mlx5 || self.probe == Probe::Query {
            return Ok((first?, None));
        }
        let second = prober.send(card, Probe::Query);
        if let (Ok(received @ Fate::Received(_)), false) = (&second, self.has_interrupted) {
            self.probe = Probe::Query;
            return Ok((*received, None));
        }
        match (first?, second?) {
            (fate, Fate::Lost { command, .. }) => Ok((fate, Some(command))),
            (fate, Fate::Received(_)) => Ok((fate, None)),
        }
    }

    fn first_loss(&mut self) -> Option<&mut Undelivered> {
        self.problems.iter_mut().find_map(|problem| match problem {
            IrqProblem::NotDelivered(lost) => Some(lost),
            _ => None,
        })
    }

    /// All losses make one problem, with the evidence of the first.
    fn add_loss(&mut self, lost: Undelivered) {
        match self.first_loss() {
            Some(first) => first.routes.extend(lost.routes),
            None => self.problems.push(IrqProblem::NotDelivered(lost)),
        }
    }

    /// Tells the losses which interrupts did arrive.
    pub(super) fn compare_losses(&mut self) {
        let routes = |wanted: fn(&IrqRow) -> bool| -> Vec<Route> {
            self.rows.iter().filter(|row| wanted(row)).map(IrqRow::route).collect()
        };
        let (passed, arrived) =
            (routes(|row| row.status == IrqStatus::Passed), routes(|row| row.received > 0));
        if let Some(lost) = self.first_loss() {
            lost.intermittent = lost.routes.iter().any(|route| arrived.contains(route));
            lost.working =
                passed.into_iter().filter(|route| !lost.routes.contains(route)).collect();
        }
    }
}

/// Enables as many of the `offered` vectors as the host has, and says why that is no more.
fn enable(card: &Card, mode: IrqMode, offered: u32) -> (u32, String) {
    let mut reason = format!("the function has no {mode}");
    let mut vectors = offered;
    while vectors > 0 {
        match card.device.enable_interrupts(mode, vectors) {
            Ok(()) => break,
            Err(BusError::TooFewVectors { available, .. }) => {
                vectors = available.min(vectors - 1);
                reason = format!("the host has only {vectors} of the function's {offered} vectors");
            }
            Err(error) => return (0, error.to_string()),
        }
    }
    (vectors, reason)
}
