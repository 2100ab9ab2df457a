//! What the card is given: context memory, pages and interrupt routes.

use hw_defs::hcr::{MapEntry, PAGE_BYTES};

use super::Trace;
use super::format::{Event, IcmAction, IcmMapping, PageAction, PageReport, RouteReport};

impl Trace {
    /// Reports the chunks that firmware has accepted for an area, or for a table at an ICM address.
    pub(crate) fn icm_mapped(&self, table: &str, icm_address: Option<u64>, chunks: &[MapEntry]) {
        let Some(first) = chunks.first().filter(|_| self.is_active()) else { return };
        let mapping = IcmMapping {
            action: IcmAction::Map,
            table: table.to_owned(),
            icm_address,
            iova: first.page() * PAGE_BYTES,
            bytes: chunks.iter().map(|chunk| PAGE_BYTES << chunk.log_pages()).sum(),
            chunks: chunks.len() as u64,
        };
        self.icm.lock().insert((mapping.table.clone(), icm_address), mapping.clone());
        self.report(|| Event::Icm(mapping));
    }

    /// Reports that firmware has given one [`Trace::icm_mapped`] back.
    pub(crate) fn icm_unmapped(&self, table: &str, icm_address: Option<u64>) {
        if self.is_active()
            && let Some(mapping) = self.icm.lock().remove(&(table.to_owned(), icm_address))
        {
            self.report(|| Event::Icm(IcmMapping { action: IcmAction::Unmap, ..mapping }));
        }
    }

    /// `held` is what firmware has of this driver's pages afterwards.
    pub(crate) fn pages(&self, action: PageAction, function: u16, pages: u64, held: u64) {
        self.report(|| Event::Pages(PageReport { action, function, pages, held }));
    }

    pub(crate) fn route(&self, route: RouteReport) {
        self.report(|| Event::Route(route));
    }
}
