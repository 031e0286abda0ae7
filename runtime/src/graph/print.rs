//! A plan as text, and as a drawing.

use std::collections::HashMap;
use std::fmt;

use super::plan::Plan;
use super::steps::{Access, Memory, Step};

/// The fill colours of streams, light enough for black text. The first is the compute stream's, or the host's.
const COLOURS: [&str; 8] =
    ["#cfe2f3", "#fce5cd", "#d9ead3", "#f4cccc", "#d9d2e9", "#fff2cc", "#d0e0e3", "#ead1dc"];

/// Prints a line for each step, with its stream and events, and then the size of each arena. If a device has failed to
/// record the plan, the last line says why.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (steps, mut depth) = (self.steps(), 0);
        let width = steps.iter().map(|step| stream(step).len()).max().unwrap_or(0);
        for step in &steps {
            let is_one_of = |marks: [&str; 4]| step.is_mark && marks.contains(&step.name);
            depth -= usize::from(is_one_of(["else", "end if", "while", "repeat"]));
            write!(f, "{:width$} | {}", stream(step), "  ".repeat(depth))?;
            depth += usize::from(is_one_of(["if", "else", "loop", "while"]));
            step.waits.iter().try_for_each(|event| write!(f, "wait e{event}; "))?;
            if !step.writes.is_empty() {
                let writes = list(&step.writes, |it| format!("{}: {:?}", value(it), it.meta));
                write!(f, "{writes} = ")?;
            }
            f.write_str(&title(step))?;
            if !step.reads.is_empty() {
                write!(f, "({})", list(&step.reads, value))?;
            }
            step.record.iter().try_for_each(|event| write!(f, "; record e{event}"))?;
            writeln!(f)?;
        }
        for arena in self.arenas() {
            writeln!(f, "arena on {}: {} bytes", arena.place, arena.bytes)?;
        }
        self.recording_failure().map_or(Ok(()), |cause| writeln!(f, "not recorded: {cause}"))
    }
}

impl Plan {
    /// Draws the plan for Graphviz's `dot`. Each stream has a colour, an event is a red arrow, and a copy is round.
    pub fn graphviz(&self) -> String {
        let mut lines = vec![
            "node [shape=box, style=filled, fontname=Helvetica, fontsize=11]".to_owned(),
            "edge [fontname=Helvetica, fontsize=10]".to_owned(),
        ];
        let (steps, mut colours) = (self.steps(), HashMap::new());
        let (mut writers, mut recorders, mut tails) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        for (index, step) in steps.iter().enumerate() {
            let next_colour = COLOURS[colours.len() % COLOURS.len()];
            let colour = colours.entry(step.stream).or_insert(next_colour);
            let shape = match step.name {
                _ if step.is_mark => "hexagon",
                name if name.ends_with("copy") => "ellipse",
                _ => "box",
            };
            let label = format!("label=\"{}\\n{}\"", title(step), stream(step));
            lines.push(format!("s{index} [{label}, shape={shape}, fillcolor=\"{colour}\"]"));

            let mut arrows = Vec::new();
            for read in &step.reads {
                if let Some(&writer) = writers.get(&read.value) {
                    arrows.push(writer);
                    lines.push(format!("s{writer} -> s{index} [label=\" {:?}\"]", read.meta));
                } else if let Memory::Input(input) = read.memory {
                    lines.push(format!("in{input} [shape=plain, style=\"\"]"));
                    lines.push(format!("in{input} -> s{index} [label=\" {:?}\"]", read.meta));
                }
            }
            for write in &step.writes {
                writers.insert(write.value, index);
                if let Memory::Output(output) = write.memory {
                    lines.push(format!("out{output} [shape=plain, style=\"\"]"));
                    lines.push(format!("s{index} -> out{output}"));
                }
            }
            for event in &step.waits {
                let (source, style) = (recorders[event], "color=red, fontcolor=red, style=dashed");
                lines.push(format!("s{source} -> s{index} [label=\" e{event}\", {style}]"));
            }
            recorders.extend(step.record.map(|event| (event, index)));
            let previous = tails.insert(step.stream, index);
            if let Some(previous) = previous.filter(|previous| !arrows.contains(previous)) {
                lines.push(format!("s{previous} -> s{index} [color=gray, style=dotted]"));
            }
        }
        format!("digraph plan {{\n  {}\n}}\n", lines.join("\n  "))
    }
}

fn stream(step: &Step) -> String {
    step.stream.map_or_else(|| "host".to_owned(), |stream| stream.to_string())
}

fn title(step: &Step) -> String {
    let Step { name, links, .. } = step;
    if links.is_empty() { name.to_string() } else { format!("{name}[{}]", links.join(" ")) }
}

fn list(accesses: &[Access], item: impl Fn(&Access) -> String) -> String {
    accesses.iter().map(item).collect::<Vec<_>>().join(", ")
}

fn value(access: &Access) -> String {
    match access.memory {
        Memory::Arena => format!("v{}@{}", access.value, access.bytes.start),
        Memory::Input(index) => format!("in{index}"),
        Memory::Output(index) => format!("out{index}"),
        Memory::Captured => format!("captured{}", access.value),
        Memory::Folded => format!("folded{}", access.value),
    }
}
