//! Holds an mlx5 card, makes an MKey with typed commands, and sees that it can be freed only once.
//!
//! `cargo run --example double_free -- model:cx4lx`

use std::error::Error;
use std::process::ExitCode;

use hcadiag::hw_defs::mlx5::{AllocPdIn, CreateMkeyIn, DestroyMkeyIn, MKC_ANY_QP, Mkc};
use hcadiag::{Card, CardError, Options};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let device = std::env::args().nth(1).ok_or("name a device, such as model:cx4lx")?;
    let mut card = Card::open(&device.parse()?, &Options::default())?;
    card.bring_up()?;

    let pd = card.exec(&AllocPdIn::new())?.pd();
    let mkc = Mkc::new().with_pd(pd)?.with_qpn(MKC_ANY_QP)?.with_lr(true).with_length64(true);
    let index = card.exec(&CreateMkeyIn::new().with_mkc(mkc))?.mkey_index();
    println!("{device}: MKey index {index:#x} in PD {pd}");

    let destroy = DestroyMkeyIn::new().with_mkey_index(index)?;
    card.exec(&destroy)?;
    match card.exec(&destroy) {
        Err(CardError::Refused(refusal)) => println!("the second {refusal}"),
        Err(error) => return Err(error.into()),
        Ok(_) => return Err("firmware freed one MKey twice".into()),
    }

    // This frees the PD too. After an early return, dropping the card would do the same.
    let report = card.close();
    for finding in &report.findings {
        println!("{}: {}", finding.code, finding.summary);
    }
    println!("{}", report.verdict.summary);
    report.verdict.caveats.iter().for_each(|caveat| println!("{caveat}"));
    Ok(ExitCode::from(report.verdict.exit_status))
}
