//! A Server-Sent Events parser that enforces v1's framing rules, which general-purpose parsers do not.

use weir_spec::Value;

use crate::{
    limits,
    wire::{Event, Invalid, Receipt, ensure_valid},
};

/// Parser state for one connection.
#[derive(Default)]
pub(super) struct SseParser {
    line_buffer: Vec<u8>,
    id: Option<String>,
    event_type: Option<String>,
    data_lines: Vec<String>,
    frame_utf16_units: usize,
    stream_bytes: usize,
}

impl SseParser {
    /// Consumes `bytes` and returns the events that they complete.
    pub(super) fn parse_chunk(&mut self, bytes: &[u8], receipt: &Receipt) -> Result<Vec<Event>, Invalid> {
        self.stream_bytes += bytes.len();
        ensure_valid(self.stream_bytes <= limits::MAX_EVENT_STREAM_BYTES, "the event stream is too long")?;
        let mut events = Vec::new();
        for segment in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line_buffer.extend(segment);
            if segment.ends_with(b"\n") {
                let line = String::from_utf8(std::mem::take(&mut self.line_buffer))
                    .map_err(|error| Invalid(error.to_string()))?;
                self.frame_utf16_units += line.encode_utf16().count();
                ensure_valid(self.frame_utf16_units <= limits::MAX_EVENT_UTF16_UNITS, "an event frame is too long")?;
                events.extend(self.parse_line(line.lines().next().unwrap_or_default(), receipt)?);
            }
        }
        Ok(events)
    }

    fn parse_line(&mut self, line: &str, receipt: &Receipt) -> Result<Option<Event>, Invalid> {
        if line.is_empty() {
            return self.finish_frame(receipt);
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value).to_owned();
        match field {
            "" => {}
            "data" => self.data_lines.push(value),
            "id" => ensure_valid(self.id.replace(value).is_none(), "a frame has two `id` fields")?,
            "event" => ensure_valid(self.event_type.replace(value).is_none(), "a frame has two `event` fields")?,
            _ => return Err(Invalid(format!("a frame has the unknown field `{field}`"))),
        }
        Ok(None)
    }

    fn finish_frame(&mut self, receipt: &Receipt) -> Result<Option<Event>, Invalid> {
        self.frame_utf16_units = 0;
        if self.is_between_frames() {
            return Ok(None);
        }
        let event = Event::parse(&Value::parse(&std::mem::take(&mut self.data_lines).join("\n"))?, receipt)?;
        let expected = (Some(event.sequence.to_string()), Some(event.kind.to_string()));
        let actual = (self.id.take(), self.event_type.take());
        ensure_valid(actual == expected, "a frame's `id` or `event` field does not match its data")?;
        Ok(Some(event))
    }

    pub(super) fn is_between_frames(&self) -> bool {
        self.line_buffer.is_empty() && self.id.is_none() && self.event_type.is_none() && self.data_lines.is_empty()
    }
}
