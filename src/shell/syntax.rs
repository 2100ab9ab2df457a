//! A line as words: `[NAME =] [repeat N] HEAD [WORD | NAME=VALUE]… [expect NAME=VALUE…]`.

use crate::base::units;

pub(crate) const MAX_LINE_BYTES: usize = 256 << 10;
/// A full list of page addresses for a queue of 16 MiB.
const MAX_WORDS: usize = 3 * 4200;
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Statement<'a> {
    /// The variable that takes its answer.
    pub(super) variable: Option<&'a str>,
    pub(super) repeat: Option<&'a str>,
    pub(super) head: &'a str,
    pub(super) words: Vec<&'a str>,
    pub(super) pairs: Vec<(&'a str, &'a str)>,
    pub(super) expect: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Equals,
}

/// `None` for a line that is empty or a comment.
pub(super) fn parse(line: &str) -> Result<Option<Statement<'_>>, String> {
    use Token::{Equals, Word};
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("a line has at most {}", units::size(MAX_LINE_BYTES as u64)));
    }
    let tokens = tokens(line)?;
    let (mut statement, mut rest) = (Statement::default(), &tokens[..]);
    if let [Word(name), Equals, after @ ..] = rest {
        (statement.variable, rest) = (Some(variable_name(name)?), after);
    }
    if let [Word(word), Word(count), after @ ..] = rest
        && word.eq_ignore_ascii_case("repeat")
    {
        (statement.repeat, rest) = (Some(*count), after);
    }
    match rest {
        [] if tokens.is_empty() => return Ok(None),
        [Word(head), after @ ..] => (statement.head, rest) = (head, after),
        _ => return Err("a command or a statement is missing; `help` lists them".to_owned()),
    }
    let mut is_expecting = false;
    loop {
        rest = match rest {
            [] if is_expecting && statement.expect.is_empty() => {
                return Err("`expect` needs a value, such as status=0".to_owned());
            }
            [] => return Ok(Some(statement)),
            // The second name would be taken for the value of the first.
            [Word(name), Equals]
            | [Word(name), Equals, Equals, ..]
            | [Word(name), Equals, Word(_), Equals, ..] => {
                return Err(format!("{name}= needs a value"));
            }
            [Word(name), Equals, Word(value), after @ ..] => {
                if is_expecting { &mut statement.expect } else { &mut statement.pairs }
                    .push((name, value));
                after
            }
            [Word(word), after @ ..] if !is_expecting => {
                is_expecting = word.eq_ignore_ascii_case("expect");
                statement.words.extend((!is_expecting).then_some(*word));
                after
            }
            [Word(word), ..] => {
                return Err(format!(
                    "`expect` takes NAME=VALUE, with no space in the name, and not {word:?}"
                ));
            }
            [Equals, ..] => return Err("`=` needs a name before it".to_owned()),
        };
    }
}

fn tokens(line: &str) -> Result<Vec<Token<'_>>, String> {
    let (mut tokens, mut rest) = (Vec::new(), line.trim_start_matches('\u{feff}'));
    loop {
        rest = rest.trim_start();
        let (token, after) = match rest.chars().next() {
            None | Some('#') => return Ok(tokens),
            Some(_) if tokens.len() == MAX_WORDS => {
                return Err("this line has too many words".to_owned());
            }
            Some('=') => (Token::Equals, &rest[1..]),
            Some(quote @ ('"' | '\'')) => {
                let (text, after) = rest[1..].split_once(quote).ok_or("a quote is not closed")?;
                (Token::Word(text), after)
            }
            Some(_) => {
                let end = rest.find(|c: char| c.is_whitespace() || c == '=' || c == '#');
                let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
                (Token::Word(word), after)
            }
        };
        tokens.push(token);
        rest = after;
    }
}

fn variable_name(typed: &str) -> Result<&str, String> {
    let name = typed.strip_prefix('$').unwrap_or(typed);
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match is_word && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(name),
        false => Err(format!("a variable's name is 1 to {MAX_NAME_BYTES} letters, digits or _")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_falls_into_its_parts_whatever_its_spacing() {
        let expected = Statement {
            variable: Some("k"),
            repeat: Some("3"),
            head: "cmd",
            words: vec!["w"],
            pairs: vec![("a", "$b.c"), ("text", "x # y")],
            expect: vec![("status", "5")],
        };
        for line in [
            "k = repeat 3 cmd w a=$b.c text='x # y' expect status=5 # why",
            "\u{feff} $k=REPEAT\t3 cmd w a = $b.c text=\"x # y\" EXPECT status =5\r",
        ] {
            assert_eq!(parse(line).unwrap().as_ref(), Some(&expected));
        }
        assert_eq!(parse("  # only this"), Ok(None));
        assert_eq!(parse("cmd a= b=1").unwrap_err(), "a= needs a value");
    }
}
