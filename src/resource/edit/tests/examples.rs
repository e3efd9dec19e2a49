//! Files as people write them, and the exact text that an edit makes of each.

use serde_json::json;

use super::{Format, Json, edit, spec};

/// Each case is the text, what is set, what is unset, and the result. Where nothing is unset, a drop must give the
/// text back. All of that must also hold with a BOM, with CRLF, and with no line end after the last line.
fn check(format: Format, cases: &[(&str, Json, Json, &str)]) {
    let variants: [fn(&str) -> String; 3] = [
        |text| text.to_owned(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.strip_suffix('\n').unwrap_or(text).to_owned(),
    ];
    let mut wrong = Vec::new();
    for (text, set, unset, expected) in cases {
        for variant in &variants[..if text.is_empty() { 1 } else { 3 }] {
            let text = variant(text);
            let shown = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
            match edit(text.as_bytes(), &spec(format, set, unset).unwrap()).map(|(a, b)| (shown(a), shown(b))) {
                Err(error) => wrong.push(format!("{text:?}: {error:#}")),
                Ok((edited, _)) if edited != variant(expected) => wrong.push(format!("{text:?} became {edited:?}")),
                Ok((_, dropped)) if unset.is_null() && dropped != text => {
                    wrong.push(format!("{text:?} came back as {dropped:?}"))
                }
                Ok(_) => {}
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

const NONE: Json = Json::Null;

#[test]
#[rustfmt::skip]
fn ini() {
    check(Format::Ini, &[
        ("", json!({"a": 1, "s": {"b": true}}), NONE, "a = 1\n\n[s]\nb = true\n"),
        ("[mysqld]\nport\t= 3306  # why\nquick\n\n# next\n[client]\nport=1\n!includedir /d/\n",
            json!({"mysqld": {"port": 3307, "skip-dns": null, "x": "y"}, "client": {"user": "u"}}), NONE,
            "[mysqld]\nport\t= 3307  # why\nquick\nskip-dns\nx\t= y\n\n# next\n[client]\nport=1\nuser=u\n!includedir /d/\n"),
        ("#port = 5432\ndir = 'a # b'\t# c\ninclude 'x.conf'\n", json!({"dir": "'d'", "port": 1}), NONE,
            "#port = 5432\ndir = 'd'\t# c\nport = 1\ninclude 'x.conf'\n"),
        ("[global]\n   idmap config * : backend = tdb\n\tfruit:model = a\n",
            json!({"global": {"idmap config * : backend": "ad", "log level": 1}}), NONE,
            "[global]\n   idmap config * : backend = ad\n\tfruit:model = a\n\tlog level = 1\n"),
        ("[s]\na = 1\n[t]\n[s]\na = 2\n", json!({"s": {"a": 3}, "t": {"b": ""}}), json!([]), "[s]\na = 3\n[t]\nb =\n[s]\n"),
        ("[Service]\nRun=a \\\nb=1\nEnv=X=1\n", json!({"Service": {"Run": "c", "Env": ["X=1", "Y=2"]}}), NONE,
            "[Service]\nRun=c\nEnv=X=1\nEnv=Y=2\n"),
        ("[o]\nneeds =\n    a==1\n    b\nurl: http://h?x=1\n", json!({"o": {"needs": "c", "url": "u"}}), NONE, "[o]\nneeds = c\nurl: u\n"),
        ("; top\n\n; about s\n[s]\na = ; none\n", json!({"g": 1, "s": {"a": "#fff"}}), NONE, "; top\n\ng = 1\n; about s\n[s]\na = #fff ; none\n"),
        ("[a]\nx = 1\ny = 2\nx = 3\n\n[b]\n# kept\nz = 1\n", NONE, json!(["b", {"a": "x", "c": ["x"]}]), "[a]\ny = 2\n# kept\n"),
    ]);
}

#[test]
#[rustfmt::skip]
fn env() {
    check(Format::Env, &[
        ("", json!({"A": 1, "B": "two words", "C": "$x", "D": "it's $x", "E": ""}), NONE,
            "A=1\nB=\"two words\"\nC='$x'\nD=\"it's \\$x\"\nE=\n"),
        ("A=\"quiet\" # why\nB=`ls 2> /dev/null || echo \"x\"`\nexport C='a\nb=1'\n", json!({"A": "loud", "C": "c", "D": true}), NONE,
            "A=\"loud\" # why\nB=`ls 2> /dev/null || echo \"x\"`\nexport C='c'\nexport D=true\n"),
        ("A=\"x\"'y'\nB=$HOME\nC= # none\n", json!({"A": "xy", "B": "$HOME", "C": "c"}), NONE, "A=\"x\"'y'\nB='$HOME'\nC=c # none\n"),
        ("A=1\nA=\"$A $(echo \")\")\"\n", json!({"A": 2}), NONE, "A=2\nA=\"2\"\n"),
        ("A=1\n#B=0\nB=\"x\ny\"\nB=2\nC=3\n", NONE, json!(["B"]), "A=1\n#B=0\nC=3\n"),
    ]);
}

#[test]
#[rustfmt::skip]
fn json() {
    check(Format::Json, &[
        ("", json!({"a": {"b": [1, "x"]}}), NONE, "{\n  \"a\": {\n    \"b\": [\n      1,\n      \"x\"\n    ]\n  }\n}\n"),
        ("{}\n", json!({"a": null}), NONE, "{\n  \"a\": null\n}\n"),
        ("{\n}\n", json!({"a": 1}), NONE, "{\n  \"a\": 1\n}\n"),
        ("{\n\t\"é\": 1.50, // one\n\t\"o\": {},\n\t\"l\": [1, 2] // last\n}\n", json!({"é": 1.5, "o": {"k": "\"\n"}, "l": [3], "n": true}), NONE,
            "{\n\t\"é\": 1.50, // one\n\t\"o\": {\n\t\t\"k\": \"\\\"\\n\"\n\t},\n\t\"l\": [3], // last\n\t\"n\": true\n}\n"),
        ("{\"a\":1,\"//\":0,\"//\":0}\n", json!({"a": "1", "b": {"c": 2}}), NONE, "{\"a\":\"1\",\"//\":0,\"//\":0,\"b\":{\"c\":2}}\n"),
        ("{ \"a\": 1,\n  \"b\": 2 }\n", json!({"c": 3}), NONE, "{ \"a\": 1,\n  \"b\": 2,\n  \"c\": 3 }\n"),
        ("{\n  \"a\": 1,\n  \"b\": 2, /* , */\n  \"c\": 3,\n  \"d\": 4\n}\n", NONE, json!(["a", "c", "d"]), "{\n  \"b\": 2 /* , */\n}\n"),
        ("{\"a\": 1, \"b\": 2, \"c\": 3, \"d\": 4}\n", NONE, json!(["a", "c"]), "{\"b\": 2, \"d\": 4}\n"),
    ]);
}

#[test]
#[rustfmt::skip]
fn toml() {
    check(Format::Toml, &[
        ("", json!({"a": 1, "t": {"u": {"io.x": ["s", {"k": 1.5}]}}}), NONE, "a = 1\n\n[t.u]\n\"io.x\" = [\"s\", { k = 1.5 }]\n"),
        ("# about t\n[t]  # why\n  a = 'x' # c\n  n = 0x10\n\n[[list]]\nb = 1\n", json!({"g": true, "t": {"a": "y", "n": 16, "z": 1}}), NONE,
            "g = true\n# about t\n[t]  # why\n  a = 'y' # c\n  n = 0x10\n  z = 1\n\n[[list]]\nb = 1\n"),
        ("a.b=1\ni = { x = 1 }\ne = {}\ns = \"\"\"\n[no]\n\"\"\"\n", json!({"a": {"c": 2}, "i": {"y": 2}, "e": {"k": 1}, "t": 1}), NONE,
            "a.b=1\na.c=2\ni = { x = 1, y = 2 }\ne = { k = 1 }\ns = \"\"\"\n[no]\n\"\"\"\nt = 1\n"),
        ("[a.b]\nx = 1\n", json!({"a": {"b": {"y": 2}, "k": 1}}), NONE, "[a.b]\nx = 1\ny = 2\n\n[a]\nk = 1\n"),
        ("x = 1\n\n[a]\nk = 1\n\n[b]\nk = 1\nl = [\n  1,\n]\n\n[a.c]\nk = 1\n\n[[d]]\nk = 1\n", json!({"d": []}), json!(["a", {"b": ["l"]}]),
            "x = 1\nd = []\n\n[b]\nk = 1\n"),
    ]);
}

#[test]
#[rustfmt::skip]
fn yaml() {
    check(Format::Yaml, &[
        ("", json!({"a": {"l": ["no", {"k": 1, "m": "x: y"}, [1]]}}), NONE, "a:\n  l:\n    - \"no\"\n    - k: 1\n      m: \"x: y\"\n    - - 1\n"),
        ("---\n# é\na:   'x'  # why\nm:\n    k: 1\n\n    # end\nz: ~\n", json!({"a": "y", "m": {"new": {"o": null}}, "z": {"k": 1}}), NONE,
            "---\n# é\na:   'y'  # why\nm:\n    k: 1\n    new:\n        o: null\n\n    # end\nz:\n    k: 1\n"),
        ("l: # why\n- a\n- b\nf: [a]\ne: {}\nn: # none\nt: |\n  x\n  # y\n\nz: {a: 1}\n",
            json!({"l": ["c"], "f": ["b", "c"], "e": {"k": 1}, "n": 1, "t": "s", "z": {"b": 2}}), NONE,
            "l: # why\n- c\nf: [b, c]\ne:\n  k: 1\nn: 1 # none\nt: s\n\nz: {a: 1, b: 2}\n"),
        ("d: &d\n  pool: &p 5\np:\n  <<: *d\n  x: *p\n...\n", json!({"d": {"pool": 6}, "p": {"pool": 7}, "q": "a\nb"}), NONE,
            "d: &d\n  pool: &p 6\np:\n  <<: *d\n  x: *p\n  pool: 7\nq: \"a\\nb\"\n...\n"),
        ("a: no\nb: 0644\n", json!({"a": "no", "b": 644}), NONE, "a: \"no\"\nb: 644\n"),
        ("a: # why\n  x:\n  - 1\n  -\n# about b\nb: 1\nc: 2\n", NONE, json!([{"a": ["x"]}, "c"]), "a: {} # why\n# about b\nb: 1\n"),
    ]);
}

#[test]
fn bytes_that_are_not_utf8_stay_in_a_format_that_allows_them() {
    let (edited, dropped) =
        edit(b"# caf\xe9\na = \xe9\n", &spec(Format::Ini, &json!({"a": 1}), &NONE).unwrap()).unwrap();
    assert_eq!(edited, b"# caf\xe9\na = 1\n");
    assert_eq!(dropped, b"# caf\xe9\na = \xe9\n");
}

#[test]
fn what_cannot_be_read_or_safely_edited_is_refused_with_its_line_and_without_its_values() {
    let deep = format!("{{\"x\":\n{}{}}}", "[".repeat(100), "]".repeat(100));
    for (format, text, cause) in [
        (Format::Ini, "a = 1\n[hunter2\n", "line 2 cannot be read as ini"),
        (Format::Ini, "a = 1\nPort hunter2\n", "line 2 cannot be read as ini"),
        (Format::Ini, "\n[S]\n", "on line 2, `s` is there in another letter case"),
        (Format::Ini, "s = hunter2\n", "on line 1, `s` is a key, not a section"),
        (Format::Env, "A=1\nB=\"hunter2\nC=1\n", "line 2 cannot be read as env"),
        (Format::Env, "A=1\nif hunter2; then\n", "line 2 cannot be read as env"),
        (Format::Env, "s=1 B=hunter2\n", "on line 1, `s` shares its line"),
        (Format::Json, "{\"a\": 1,\n\"b\": hunter2}", "line 2 cannot be read as json"),
        (Format::Json, "{\n\"a\": 1,}", "line 2 cannot be read as json"),
        (Format::Json, "[1]", "not a map"),
        (Format::Json, "{\"s\": {},\n\"s\": {}}", "on line 2, `s` is there twice"),
        (Format::Json, &deep, "nested deeper than the limit"),
        (Format::Toml, "a = 1\nb = hunter2\n", "line 2 cannot be read as toml"),
        (Format::Toml, "\n[[s]]\n", "on line 2, `s` is a list"),
        (Format::Yaml, "a: 1\nb: \"hunter2\nc: 1\n", "line 2 cannot be read as yaml"),
        (Format::Yaml, "a: 1\n---\nb: 1\n", "line 3 cannot be read as yaml: a second document"),
        (Format::Yaml, "a: &a {x: 1}\ns: *a\n", "on line 2, `s` is not written out as a map"),
        (Format::Yaml, "a: &a {s: {x: 1}}\n<<: *a\n", "`s` comes from a `<<` merge"),
        (Format::Yaml, "a: &a {gone: 1}\n<<: *a\n", "`gone` comes from a `<<` merge"),
        (Format::Yaml, "gone: &a 1\nb: *a\n", "without changing other keys"),
        (Format::Yaml, "a: 1\n\0", "line 2 cannot be read as yaml: it holds a NUL"),
    ] {
        let set = if format == Format::Env { json!({"s": 1}) } else { json!({"s": {"k": 1}}) };
        let error = format!("{:#}", edit(text.as_bytes(), &spec(format, &set, &json!(["gone"])).unwrap()).unwrap_err());
        assert!(error.contains(cause) && !error.contains("hunter2"), "{text:?}: {error}");
    }
}

#[test]
fn a_declaration_that_the_format_cannot_hold_is_refused() {
    for (format, set, unset, cause) in [
        (Format::Ini, json!({"s": {"k": "a\n[t]"}}), NONE, "`s.k` must fit on one line"),
        (Format::Ini, json!({"k": "a # b"}), NONE, "cut at a comment sign"),
        (Format::Ini, json!({"a=b": 1}), NONE, "not a name"),
        (Format::Ini, json!({"a": {"b": {"c": 1}}}), NONE, "nested too deep"),
        (Format::Env, json!({"A B": 1}), NONE, "not a variable's name"),
        (Format::Env, json!({"A": [1]}), NONE, "only names with text"),
        (Format::Toml, json!({"a": [null]}), NONE, "is null"),
        (Format::Json, json!({"a": {"b": 1}}), json!(["a"]), "`a` is both set and unset"),
        (Format::Json, NONE, json!({"a": null}), "a name is missing"),
        (Format::Json, NONE, NONE, "needs `set`, `unset` or both"),
    ] {
        let error = spec(format, &set, &unset).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
