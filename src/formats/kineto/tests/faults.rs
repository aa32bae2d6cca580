//! Checks invalid JSON and damaged files. Each fault is tried in every event, and at many buffer boundaries.

use super::*;
use crate::analysis::problems::ProblemRow;

/// Puts the event first, in the middle and last among sound ones, and returns its row and the trace's problems.
fn repaired(event: impl Fn(usize) -> Vec<u8>) -> (OpRow, Vec<&'static str>) {
    let mut results = Vec::new();
    for place in 0..3 {
        let events = [0, 1, 2].map(|index| match index {
            _ if index == place => event(10 * index + 10),
            _ => raw_op(10 * index + 10, "sound", "\"a\": [\"b\"]").into_bytes(),
        });
        let events = events.join(&b",\n"[..]);
        let bytes = [b"{\"traceEvents\": [", &events[..], b"], \"baseTimeNanoseconds\": 7000}"].concat();
        for step in [1, 7, 4096] {
            let tables = read_in_steps(&bytes, step);
            let ops = tables.rows::<OpRow>();
            assert_eq!(ops.iter().map(|op| op.start_ns).collect::<Vec<_>>(), [17_000, 27_000, 37_000]);
            assert_eq!(&*tables.row.status, "repaired");
            let problems = tables.problems().into_iter().filter(|&kind| kind != "no_step_marks").collect::<Vec<_>>();
            results.push((OpRow { op_id: 0, start_ns: 0, ..ops[place].clone() }, problems));
        }
    }
    assert!(results.iter().all(|result| *result == results[0]), "{results:#?}");
    results.swap_remove(0)
}

#[test]
fn names_are_repaired() {
    let cases = [
        (r#"call("x", "y")"#, r#"call("x", "y")"#, "bare_quotes"),
        (r#"say "a", "b": 1"#, r#"say "a", "b": 1"#, "bare_quotes"),
        (r#"dict({"k": "v"})"#, r#"dict({"k": "v"})"#, "bare_quotes"),
        (r#"one " quote"#, r#"one " quote"#, "bare_quotes"),
        (r#""quoted""#, r#""quoted""#, "bare_quotes"),
        ("two\nlines\x01", "two\nlines\x01", "control_bytes"),
        (r"lib\torch\nn\util.py", r"lib\torch\nn\util.py", "invalid_escape"),
        (r"C:\temp\", r"C:\temp\", "invalid_escape"),
        (r"half \ud83d a pair", "half \u{fffd} a pair", "invalid_utf8"),
    ];
    for (written, name, problem) in cases {
        let (op, problems) = repaired(|start| raw_op(start, written, "\"External id\": 4").into_bytes());
        assert_eq!((&*op.name, op.external_id, problems), (name, Some(4), vec![problem]));
    }
}

#[test]
fn invalid_utf8_becomes_the_replacement_character() {
    let spoil = |event: String| event.bytes().map(|byte| if byte == b'?' { 0xff } else { byte }).collect();
    let (op, problems) = repaired(|start| spoil(raw_op(start, "bad?op", "")));
    assert_eq!((&*op.name, problems), ("bad\u{fffd}op", vec!["invalid_utf8"]));
}

#[test]
fn arguments_are_repaired() {
    let cases = [
        (r#""group": "#, r#"{"group":null}"#, "missing_value"),
        (r#""v": N/A"#, r#"{"v":null}"#, "not_a_number"),
        (r#""v": [-inf, +nan, 1]"#, r#"{"v":[null,null,1]}"#, "not_a_number"),
        (r#""v": 0x7f10"#, r#"{"v":"0x7f10"}"#, "bare_word"),
        (r#""v": [1, 2,]"#, r#"{"v":[1,2]}"#, "stray_comma"),
        (r#""v": "["[1, ...]"]""#, r#"{"v":"[\"[1, ...]\"]"}"#, "bare_quotes"),
        (r#""v": "{"a": "b", "c": 2}""#, r#"{"v":"{\"a\": \"b\", \"c\": 2}"}"#, "bare_quotes"),
        (r#""v": "["a", "b"]""#, r#"{"v":"[\"a\", \"b\"]"}"#, "bare_quotes"),
        (r#""v": ["", "say "hi"", "3"]"#, r#"{"v":["","say \"hi\"","3"]}"#, "bare_quotes"),
    ];
    for (written, args, problem) in cases {
        for all in [format!("\"External id\": 4, {written}"), format!("{written}, \"External id\": 4")] {
            let (op, problems) = repaired(|start| raw_op(start, "op", &all).into_bytes());
            assert_eq!((op.args.as_deref(), op.external_id, problems), (Some(args), Some(4), vec![problem]), "{all}");
        }
    }
}

#[test]
fn a_repair_says_where_it_was() {
    let text = document(&[raw_op(10, "a", ""), raw_op(20, "b", "\"v\": inf"), raw_op(30, "c", "\"v\": nan")]);
    let problem = read(&text).rows::<ProblemRow>().remove(0);
    assert_eq!((problem.occurrences, problem.first_offset), (2, text.find("inf").map(|at| at as i64)));
}

#[test]
fn an_event_beyond_repair_is_skipped() {
    let broken = [
        r#"{"ph": "X", "name": "cut"#,
        r#"{"ph" "X" ::: }"#,
        "log line from a library",
        r#"{"ph": "X", "args": {"#,
        "7",
    ];
    for junk in broken {
        for place in 0..=2 {
            let mut events = vec![raw_op(10, "a", ""), raw_op(20, "b", "")];
            events.insert(place, junk.to_owned());
            for step in [3, 4096] {
                let tables = read_in_steps(document(&events).as_bytes(), step);
                assert_eq!(op_names(&tables), ["a", "b"], "{junk} at {place}");
                assert_eq!(
                    (&*tables.row.status, tables.row.base_time_ns),
                    ("repaired", Some(7000)),
                    "{junk} at {place}"
                );
                assert!(tables.problems().contains(&"unreadable_event"), "{junk} at {place}");
            }
        }
    }
}

#[test]
fn commas_between_events_may_be_wrong() {
    let [a, b] = [raw_op(10, "a", ""), raw_op(20, "b", "")];
    for (events, problem) in [
        (format!("{a},{b},"), "stray_comma"),
        (format!("{a},,{b}"), "stray_comma"),
        (format!("{a}\n{b}"), "missing_comma"),
    ] {
        let tables = read(document(&[events]));
        assert_eq!((op_names(&tables).len(), tables.problems()[0]), (2, problem));
    }
}

#[test]
fn the_keys_after_broken_log_text_are_read() {
    let logs = [
        r#""INFO": ["saw "id": 3"],"#,
        "\"ERROR\": [\"a\nb\" c \"d],",
        "W0101 a library wrote this }{\n",
        r#""WARNING": ["x"]}, "#,
        r#""INFO": ["unclosed", "#,
    ];
    for log in logs {
        let text =
            format!("{{\"traceEvents\": [{}],\n{log}\n\"distributedInfo\": {{\"rank\": 3}}}}", raw_op(1, "a", ""));
        for step in [1, 4096] {
            let tables = read_in_steps(text.as_bytes(), step);
            assert_eq!((&*tables.row.status, tables.trace.header.rank), ("repaired", Some(3)), "{log}");
        }
    }
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_events() {
    let events = [
        raw_op(10, "a", "\"v\": [[1], {\"name\": \"]\"}]"),
        raw_op(20, "b \\\"", "\"v\": [1.5e3]"),
        raw_op(30, "c", ""),
    ];
    let text = document(&events);
    for cut in text.find('[').unwrap() + 1..text.len() {
        let tables = read(&text[..cut]);
        let whole = events.iter().filter(|event| text[..cut].contains(*event)).count();
        assert_eq!((&*tables.row.status, op_names(&tables).len()), ("partial", whole), "{}", &text[..cut]);
    }
}

#[test]
fn zeros_after_a_crash_are_a_cut() {
    let text = document(&[raw_op(10, "a", ""), raw_op(20, "b", "")]);
    let tables = read([&text.as_bytes()[..text.rfind("\"ts\"").unwrap()], &[0; 5000]].concat());
    assert_eq!((&*tables.row.status, op_names(&tables)), ("partial", vec!["a".to_owned()]));
}

#[test]
fn a_damaged_gzip_stream_is_partial() {
    let events: Vec<_> = (0..2000).map(|index| raw_op(10 * index, "op", "")).collect();
    let mut compressed = gzip(document(&events).as_bytes());
    let cut = read(&compressed[..compressed.len() / 2]);
    assert!(&*cut.row.status == "partial" && (500..1500).contains(&cut.trace.ops.len()));

    let checksum = compressed.len() - 8;
    compressed[checksum] ^= 1;
    let wrong = read(&compressed);
    assert_eq!((&*wrong.row.status, wrong.trace.ops.len()), ("partial", 2000));

    compressed[checksum] ^= 1;
    let size = compressed.len() - 4;
    let wrong_size = [&compressed[..size], &[0; 4]].concat();
    for (bytes, cause) in [(&compressed[..size], "unexpected end of file"), (&wrong_size[..], "checksum")] {
        let problems = read(bytes).rows::<crate::analysis::problems::ProblemRow>();
        assert!(problems.iter().any(|row| row.message.contains(cause)), "{problems:?}");
    }
}

#[test]
fn a_failing_disk_is_not_taken_for_a_cut() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            Err(std::io::Error::other("disk on fire"))
        }
    }
    let compressed = gzip(document(&[raw_op(1, "a", "")]).as_bytes());
    let error = refusal(compressed[..40].chain(Failing));
    assert!(matches!(&error, ReadError::Io(cause) if cause.to_string() == "disk on fire"), "{error:?}");
}

#[test]
fn what_is_no_trace_is_described() {
    let cases: [(&[u8], &str); 8] = [
        (b"", "empty"),
        (b"<html>403</html>", "HTML"),
        (br#"{"schema": "1.1", "nodes": []}"#, "execution trace"),
        (br#"{"lr": 0.1}"#, "`lr`"),
        (b"{\"loss\": 1}\n{\"loss\": 2}\n", "`loss`"),
        (br#"[{"text": "hello"}]"#, "not of trace events"),
        (b"[section]\nkey = 1", "not of trace events"),
        (b"PK\x03\x04", "zip"),
    ];
    for (bytes, description) in cases {
        let error = refusal(bytes);
        assert!(matches!(&error, ReadError::NotATrace(what) if what.contains(description)), "{error:?}");
    }
}

#[test]
fn a_key_may_lack_its_quotes() {
    for (sound, broken) in [(r#""tid":"#, r#"tid":"#), (r#""pid":"#, "pid:"), (r#""dur":"#, r#""dur:"#)] {
        let (op, problems) = repaired(|start| raw_op(start, "a", "").replace(sound, broken).into_bytes());
        assert_eq!((&*op.name, op.duration_ns, op.tid.as_deref(), problems), ("a", 5000, Some("1"), vec!["bare_key"]));
    }
}

#[test]
fn a_windows_path_whose_backslashes_are_all_escapes_stays_as_written() {
    let frame = |name: &str| raw_op(10, name, "").replace("cpu_op", "python_function");
    let name_of = |tables: &TraceTables| tables.rows::<crate::tables::events::PythonCallRow>()[0].name.to_string();
    for name in [r"C:\repo\tools\bench\new.py(7): run", r"\\nas\team\fit.py(1): <module>"] {
        let stack = format!(r#""Call stack": "a.py(1): f;{name}""#);
        let tables = read(document(&[frame(name), raw_op(30, "op", &stack)]));
        assert_eq!((name_of(&tables), &*tables.row.status), (name.to_owned(), "repaired"));
        assert_eq!(tables.op("op").call_stack.as_deref(), Some(&*format!("a.py(1): f;{name}")));
    }
    let stack = r#""Call stack": "a.py(1): f;\r\nb.py(2): g""#;
    let escaped = read(document(&[frame(r"torch\\nn\\functional.py(3): relu"), raw_op(30, "op", stack)]));
    assert_eq!((&*name_of(&escaped), &*escaped.row.status), (r"torch\nn\functional.py(3): relu", "ok"));
}

#[test]
fn a_trace_in_which_nothing_was_understood_says_why() {
    let browser = r#"{"ph": "X", "cat": "blink", "name": "Layout", "pid": 1, "tid": 1, "ts": 1, "dur": 2}"#;
    let bare = browser.replace(r#""cat": "blink", "#, "");
    for (events, why) in
        [(vec![], "recorded no events"), (vec![browser.to_owned()], "`blink`"), (vec![bare], "no category")]
    {
        let tables = read(document(&events));
        let problem = tables.rows::<ProblemRow>().into_iter().find(|row| &*row.kind == "nothing_understood").unwrap();
        assert!(&*tables.row.status == "partial" && problem.message.contains(why), "{}", problem.message);
    }
}
