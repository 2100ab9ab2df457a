//! The statements, and the text of `help`.

use hw_defs::adapters::Family;
use hw_defs::mlx5;

use crate::message::{Draft, Form, Message, NamedField, Side};

/// Each statement: its word, what follows it, and what it does.
pub(super) const STATEMENTS: [(&str, &str, &str); 19] = [
    ("up", "[STEP]", "bring the card up, through this step or all"),
    ("down", "", "tear down; another `up` starts from reset"),
    ("cap", "NAME=VALUE…", "mlx5: ask for capabilities, before the step set-hca-cap"),
    ("pages", "[serve | deny | delay DURATION]", "mlx5: say how page requests are answered"),
    ("repeat", "N COMMAND…", "send a command N times, or until it is refused"),
    ("reg", "NAME [FIELD=VALUE…]", "mlx5: read a register by ACCESS_REG"),
    ("dma", "SIZE", "map a buffer, as in `buf = dma 4K`; its address is $buf.iova"),
    ("read", "$BUFFER [OFFSET [BYTES]]", "show bytes of a buffer"),
    ("write", "$BUFFER OFFSET HEX [every=STRIDE]", "put bytes into a buffer, once or to its end"),
    ("peek", "bar0|bar2|config OFFSET [BYTES]", "read registers"),
    ("poke", "bar0|bar2|config OFFSET VALUE", "write a dword; it needs --force"),
    ("irq", "VECTOR", "raise an MSI-X vector, or wait for it if an EQ of yours has it"),
    ("arm", "EQN [CONSUMER_INDEX]", "mlx5: arm an EQ of yours"),
    ("events", "", "show the events of the driver's EQs since it was last asked"),
    ("health", "", "read firmware's health"),
    ("icm", "[TABLE [INDEX]]", "show the memory that firmware has, or map ICM for an entry"),
    ("sleep", "DURATION", "wait, and serve the card meanwhile"),
    ("help", "[COMMAND]", "list the statements, or a command's fields with their widths"),
    ("quit", "", "tear down and end"),
];

pub(super) fn usage(word: &str) -> Option<String> {
    let found = STATEMENTS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(word));
    found.map(|(word, arguments, _)| format!("{word} {arguments}").trim_end().to_owned())
}

pub(super) fn statements() -> Vec<String> {
    let row = |(word, arguments, meaning): &(&str, &str, &str)| {
        format!("{:<41} {meaning}", format!("{word} {arguments}"))
    };
    let command =
        ("[NAME =] COMMAND", "[FIELD=VALUE…]", "send a command; its fields are then $NAME.FIELD");
    let expect = ("… expect", "FIELD=VALUE…", "hold the answer to these values; also != <= >=");
    [command, expect].iter().chain(&STATEMENTS).map(row).collect()
}

/// What a command takes beside the fields of its layout, with the widths.
pub(super) fn parameters(family: Family) -> &'static [(&'static str, usize)] {
    match family {
        Family::Mlx5 => &[("op_mod", mlx5::cmd_in::OP_MOD.width)],
        Family::Mthca | Family::Mlx4 => &[("op_mod", 4), ("in_modifier", 32), ("in_param", 64)],
    }
}

/// The fields of a command's input that can be set. Of many chunks, the first stands for all.
pub(super) fn input_fields(draft: &Draft) -> impl Iterator<Item = NamedField> {
    let is_later_chunk = |name: String| name.starts_with("chunk[") && !name.starts_with("chunk[0]");
    draft
        .fields()
        .into_iter()
        .filter(move |it| it.form != Form::Header && !is_later_chunk(it.to_string()))
}

pub(super) fn command(draft: Draft) -> Result<Vec<String>, String> {
    let command = draft.command;
    let row = |name: &str, width: usize| format!("  {name:<44} {width:>5} bits");
    let field = |named: NamedField| match named.form {
        Form::List => row(&format!("{named}[N]"), crate::message::ADDRESS_BITS),
        _ => row(&named.to_string(), named.field.width),
    };
    let mut text = vec![command.described(), "input".to_owned()];
    text.extend(parameters(command.family).iter().map(|&(name, width)| row(name, width)));
    text.extend(input_fields(&draft).map(field));
    text.push("  or input=HEX, with output_size=N".to_owned());
    let raw = draft.finish()?;
    let output = Message { command, input: &raw.input, output: &vec![0; raw.output_bytes] }
        .fields(Side::Output);
    text.push("output".to_owned());
    text.extend(output.into_iter().map(field));
    if raw.output_bytes == 0 {
        text.push(row("out_param", 64));
    }
    Ok(text)
}
