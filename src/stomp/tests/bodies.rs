use super::*;
use crate::command::primitive::{Entries, Primitive, encode_map};
use crate::stomp::transform::{Syntax, read_map, to_string, write_map};

fn received(subscription_headers: &str, options: &Options, message: &Message) -> String {
    let mut peer = Peer::connected_with("1.2", options);
    let consumer = peer.subscribe(subscription_headers);
    peer.deliver(&consumer, message)
}

fn map_of_every_type() -> Vec<u8> {
    let inner = encode_map([(&b"k"[..], Primitive::Long(9_007_199_254_740_993))]);
    encode_map([
        (&b"text"[..], Primitive::String("<\"/é😀\n\u{1}&".as_bytes())),
        (b"12", Primitive::String(b"007")),
        (b"empty", Primitive::String(b"")),
        (b"null", Primitive::Null),
        (b"bool", Primitive::Bool(true)),
        (b"byte", Primitive::Byte(-1)),
        (b"char", Primitive::Char(b' '.into())),
        (b"short", Primitive::Short(2)),
        (b"int", Primitive::Int(3)),
        (b"float", Primitive::Float(0.1)),
        (b"double", Primitive::Double(f64::NEG_INFINITY)),
        (b"bytes", Primitive::Bytes(&[0, 255, 7, 8])),
        (b"map", Primitive::Map(&inner)),
        (b"list", Primitive::List(&[0, 0, 0, 2, 2, 1, 2, 2])),
    ])
}

#[test]
fn content_length_makes_bytes_unless_the_type_is_given() {
    let mut peer = Peer::connected("1.2");
    for (headers, kind, content) in [
        ("k:v", BodyKind::Text, &b"\0\0\0\x02hi"[..]),
        ("content-length:2", BodyKind::Bytes, b"hi"),
        ("content-length:2\namq-msg-type:TEXT", BodyKind::Text, b"\0\0\0\x02hi"),
        ("amq-msg-type:bytes", BodyKind::Bytes, b"hi"),
    ] {
        let message = peer.sent(headers, "hi");
        assert_eq!((message.kind, message.content.as_deref()), (kind, Some(content)));
    }
}

#[test]
fn text_is_stored_as_java_reads_it_and_comes_back_standard() {
    let message = Peer::connected("1.2").sent("amq-msg-type:text\ncontent-length:5", "😀\0");
    assert_eq!(message.content.as_deref(), Some(&b"\0\0\0\x08\xED\xA0\xBD\xED\xB8\x80\xC0\x80"[..]));
    let frame = received("k:v", &Options::default(), &Message { marshalled_properties: None, ..message });
    assert_eq!((header(&frame, "content-length"), body(&frame)), (Some("5"), "😀\0"));
}

#[cfg(feature = "compression")]
#[test]
fn compressed_bodies_are_inflated_up_to_a_cap() {
    use std::io::Read;

    let compressed = |kind, prefix: &[u8], plain: &[u8]| {
        let mut content = prefix.to_vec();
        flate2::read::ZlibEncoder::new(plain, Default::default()).read_to_end(&mut content).unwrap();
        Message { kind, compressed: true, content: Some(content.into()), ..numbered(1) }
    };
    let text = compressed(BodyKind::Text, b"", b"\0\0\0\x05hello");
    let bytes = compressed(BodyKind::Bytes, b"\0\0\0\x05", b"hello and the rest of Java's buffer");
    for message in [text, bytes] {
        let frame = |body_len_max| received("k:v", &Options { body_len_max, ..Options::default() }, &message);
        assert_eq!(body(&frame(5)), "hello");
        assert_eq!(header(&frame(4), "transformation-error"), Some("the body inflates to more than 4 bytes"));
        assert_eq!(body(&frame(4)), String::from_utf8_lossy(message.content.as_ref().unwrap()));
    }
}

#[test]
fn numbers_are_printed_as_java_prints_them() {
    let doubles = [1.0, -0.0, 0.001, 1e-4, 9_999_999.0, 1e7, 1.5e20, f64::NAN];
    let printed = doubles.map(|value| to_string(Primitive::Double(value)));
    assert_eq!(printed, ["1.0", "-0.0", "0.001", "1.0E-4", "9999999.0", "1.0E7", "1.5E20", "NaN"]);
    assert_eq!(to_string(Primitive::Float(0.1)), "0.1");
}

#[test]
fn a_map_survives_json_and_xml() {
    let map = map_of_every_type();
    for (name, syntax) in [("jms-map-json", Syntax::Json), ("jms-map-xml", Syntax::Xml)] {
        let text = write_map(&map, syntax).unwrap();
        assert_eq!(read_map(name, text.as_bytes()), Some(Ok(map.clone())), "{text}");
    }
    serde_json::from_str::<serde_json::Value>(&write_map(&map, Syntax::Json).unwrap()).unwrap();
}

#[test]
fn maps_are_read_in_the_forms_of_old_and_new_activemq() {
    let expected = [(&b"a"[..], Primitive::String("😀".as_bytes())), (b"n", Primitive::Int(4))];
    for json in [
        r#"{"map":{"entry":[{"string":["a","😀"]},{"string":"n","int":4}]}}"#,
        r#" { "map" : [ {"entry":[{"string":["a","\ud83d\ude00"]},{"int":"4","string":"n"}]} ] } "#,
    ] {
        let message = Peer::connected("1.2").sent("transformation:jms-map-json", json);
        assert_eq!(Entries::of(message.content.as_ref().unwrap()).flatten().collect::<Vec<_>>(), expected);
        let frame = received("transformation:jms-json", &Options::default(), &message);
        assert_eq!(header(&frame, "transformation"), Some("jms-map-json"));
        assert_eq!(body(&frame), r#"{"map":{"entry":[{"string":["a","😀"]},{"string":"n","int":4}]}}"#);
    }
}

#[test]
fn a_body_that_is_no_map_stays_text_with_the_reason() {
    for (syntax, text, cause) in [
        ("json", r#"{"city":"Oslo"}"#.into(), "not 'map'"),
        ("json", r#"{"map":{"entry":{"string":"n","int":1.5}}}"#.into(), "not a value of the type 'int'"),
        ("json", r#"{"map":"#.repeat(10_000), "nested"),
        ("xml", "<map>".repeat(10_000), "nested"),
        ("xml", "<map>&big;</map>".into(), "unknown entity"),
    ] {
        let message = Peer::connected("1.2").sent(&format!("transformation:jms-map-{syntax}"), &text);
        let frame = received("k:v", &Options::default(), &message);
        assert!(header(&frame, "transformation-error").unwrap().contains(cause), "{cause}");
        assert_eq!(body(&frame), text);
    }
}

#[test]
fn whatever_is_read_from_a_damaged_map_is_well_formed() {
    let map = map_of_every_type();
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        for (name, syntax) in [("jms-map-json", Syntax::Json), ("jms-map-xml", Syntax::Xml)] {
            let text =
                write_map(&damage(&mut random, &map), syntax).or_else(|_| write_map(&map, syntax)).unwrap();
            if let Some(Ok(read)) = read_map(name, &damage(&mut random, text.as_bytes())) {
                assert!(Entries::of(&read).all(|entry| entry.is_ok()), "seed {seed}");
            }
        }
    }
}

/// Reads a map whose only entry has the key `k`, and returns the value as Java prints it.
fn read_value(syntax: &str, body: &str) -> Result<String, String> {
    let map = read_map(&format!("jms-map-{syntax}"), body.as_bytes()).unwrap()?;
    let [(b"k", value)] = Entries::of(&map).flatten().collect::<Vec<_>>()[..] else { panic!("{body}") };
    Ok(to_string(value).into_owned())
}

#[test]
fn json_values_keep_their_spelling_and_may_be_loose() {
    for (member, expected) in [
        (r#""string":1.50"#, "1.50"),
        (r#""string":123456789012345678901234567890"#, "123456789012345678901234567890"),
        (r#""string":null"#, "null"),
        (r#""int":+007"#, "7"),
        (r#""double":NaN"#, "NaN"),
        (r#""double":-Infinity"#, "-Infinity"),
        (r#""double":1e400"#, "Infinity"),
        (r#""string":"\ud83d \ude00 \ud83d\ud83d\ude00""#, "\u{FFFD} \u{FFFD} \u{FFFD}😀"),
        (r#""string":"\"1\\\/\b""#, "\"1\\/\u{8}"),
        ("\"string\":\"a\n\tb\"", "a\n\tb"),
        (r#""list":{"int":1,"null":"","int":[2,3],"long":[]}"#, "[1, null, 2, 3]"),
    ] {
        let body = format!("\u{FEFF}{}{member}{}", r#"{"map":{"entry":{"string":"k","#, "}}}");
        assert_eq!(read_value("json", &body).as_deref(), Ok(expected), "{member}");
    }
}

#[test]
fn xml_text_is_joined_and_otherwise_unchanged() {
    for (element, expected) in [
        ("<string> a\r\nb </string>", " a\r\nb "),
        ("<string>a<!-- b --><![CDATA[<&lt;]]><?c?>d</string>", "a<&lt;d"),
        ("<string>&lt;&apos;&#65;&#x1F600;&#x1;</string>", "<'A😀\u{1}"),
        ("<char>&#x0;</char>", "\0"),
        (r#"<string class="a>b"/>"#, ""),
    ] {
        let body =
            format!("\u{FEFF}<?xml version='1.0'?><map><entry><string>k</string>{element}</entry></map>");
        assert_eq!(read_value("xml", &body).as_deref(), Ok(expected), "{element}");
    }
}

#[test]
fn malformed_json_and_xml_are_refused_with_the_reason() {
    for (syntax, body, reason) in [
        ("json", r#"{"map":[1,2,x]}"#, "line 1 column 13"),
        ("json", r#"{"map":{}} {}"#, "trailing characters"),
        ("json", r#"{"map":[[{}]]}"#, "sequence"),
        ("json", r#"{"map":{},"map":{}}"#, "not of the form"),
        ("xml", "<map/><map/>", "not of the form"),
        ("xml", "<map><entry></map>", "</entry>"),
        ("xml", "<map>", "lacks '</map>'"),
        ("xml", r#"<!DOCTYPE map [<!ENTITY a "b">]><map>&a;</map>"#, "DOCTYPE"),
    ] {
        let error = read_value(syntax, body).unwrap_err();
        assert!(error.contains(reason), "{body}: {error}");
    }
}

#[test]
fn json_and_xml_have_the_same_limits() {
    // The map, its entry, the key and the outermost list are four elements, and that list is at depth 2.
    let read = |json: String, xml: String| {
        let json = [r#"{"map":[{"entry":[{"string":"k","list":[{"#, &json, "}]}]}]}"].concat();
        let xml = format!("<map><entry><string>k</string><list>{xml}</list></entry></map>");
        let json = read_map("jms-map-json", json.as_bytes()).unwrap().err();
        let xml = read_map("jms-map-xml", xml.as_bytes()).unwrap().err();
        assert_eq!(json, xml);
        json
    };
    let nested = |count| {
        read(
            r#""list":[{"#.repeat(count) + &"}]".repeat(count),
            "<list>".repeat(count) + &"</list>".repeat(count),
        )
    };
    assert_eq!(nested(62), None);
    assert_eq!(nested(63).unwrap(), "the map is nested more than 64 levels deep");

    let wide = |count| read(format!(r#""null":[{}]"#, vec!["0"; count].join(",")), "<null/>".repeat(count));
    assert_eq!(wide(299_996), None);
    assert_eq!(wide(299_997).unwrap(), "the map has more than 300000 elements");

    let name = "n".repeat(65);
    let long_name = read(format!(r#""{name}":0"#), format!("<{name}/>"));
    assert_eq!(long_name.unwrap(), "an element's name is longer than 64 bytes");
}
