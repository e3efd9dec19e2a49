//! The text of a change as numbered rows.

/// A page shows this many rows of a diff; `holdfast show` gives the rest.
const MAX_ROWS: usize = 5000;

pub struct Diff {
    pub rows: Vec<Row>,
    pub left_out: usize,
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub class: &'static str,
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub text: String,
}

impl Diff {
    /// Takes any lines, then the hunks of one unified diff.
    pub fn parse(text: &str) -> Self {
        let mut next: Option<(u64, u64)> = None;
        let take = |number: &mut u64| Some(std::mem::replace(number, *number + 1));
        let mut has_keys = false;
        let mut rows = text.split_terminator('\n').filter_map(|line| {
            let (class, old, new) = match (hunk_start(line), &mut next, line.as_bytes().first()) {
                (Some(start), ..) => {
                    next = Some(start);
                    ("hunk", None, None)
                }
                // Keys have no line numbers.
                (_, None, Some(b'@')) if line == "@@ keys @@" => {
                    has_keys = true;
                    ("hunk", None, None)
                }
                (_, None, Some(b'-')) if has_keys => ("removed", None, None),
                (_, None, Some(b'+')) if has_keys => ("added", None, None),
                (_, None, _) if line.starts_with("--- ") || line.starts_with("+++ ") => return None,
                (_, Some((old, _)), Some(b'-')) => ("removed", take(old), None),
                (_, Some((_, new)), Some(b'+')) => ("added", None, take(new)),
                (_, Some((old, new)), Some(b' ')) => ("same", take(old), take(new)),
                _ => ("remark", None, None),
            };
            Some(Row { class, old, new, text: line.to_owned() })
        });
        Self { rows: rows.by_ref().take(MAX_ROWS).collect(), left_out: rows.count() }
    }
}

/// The first line numbers of `@@ -3,2 +4 @@`.
fn hunk_start(line: &str) -> Option<(u64, u64)> {
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" +")?;
    let first = |range: &str| range.split([',', ' ']).next()?.parse::<u32>().ok().map(u64::from);
    first(old).zip(first(new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_numbered_and_content_that_looks_like_a_header_is_content() {
        let diff = Diff::parse("mode: 0600 -> 0644\n--- a\n+++ b\n@@ -3,2 +7,2 @@\n x\n--- y\n+++ z\n\\ No newline\n");
        let rows: Vec<_> = diff.rows.iter().map(|row| (row.class, row.old, row.new)).collect();
        let numbered = [("same", Some(3), Some(7)), ("removed", Some(4), None), ("added", None, Some(8))];
        assert_eq!(
            rows,
            [&[("remark", None, None), ("hunk", None, None)], &numbered[..], &[("remark", None, None)]].concat()
        );
    }
}
