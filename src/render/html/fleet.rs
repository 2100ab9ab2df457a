//! The cards of many results.

use maud::{Markup, html};

use crate::base::units::printable;
use crate::results::{CardVerdict, FleetCard};

pub(super) fn table(cards: &[FleetCard]) -> Markup {
    html! {
        @if !cards.is_empty() {
            h2 { "Cards" }
            table {
                tr { @for title in FleetCard::COLUMNS { th { (title) } } }
                @for card in cards {
                    @let [verdict, rest @ ..] = card.cells();
                    @let class = match card.verdict {
                        CardVerdict::Passed => "passed",
                        CardVerdict::Failed => "failed",
                        _ => "skipped",
                    };
                    tr.(class) { td { span.tag { (verdict) } } @for cell in rest { td { (printable(&cell)) } } }
                }
            }
        }
    }
}
