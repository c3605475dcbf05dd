//! The OpenMessaging contest: `cargo run --release --example contest -- --messages 40000000`.
//!
//! Ten threads send to 90 topics and 10 queues and flush, and their process is killed. In a new process, ten
//! consumers each read one queue and nine topics, and check content, count and order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use wireloop::Destination;
use wireloop::pull::AccessPoint;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: contest [--messages N] [--directory PARENT]";
const THREADS: usize = 10;
/// The first [`THREADS`] are queues, and the rest topics.
const DESTINATIONS: usize = 100;
const MIB: f64 = (1 << 20) as f64;

fn main() -> Result<()> {
    let (mut messages, mut directory, mut phase) = (1_000_000, env::temp_dir(), None);
    let mut arguments = env::args().skip(1);
    while let Some(flag) = arguments.next() {
        match (flag.as_str(), arguments.next()) {
            ("--messages", Some(count)) => messages = count.replace('_', "").parse().map_err(|_| USAGE)?,
            ("--directory", Some(path)) => directory = PathBuf::from(path),
            ("--phase", name @ Some(_)) => phase = name,
            _ => return Err(USAGE.into()),
        }
    }
    match phase.as_deref() {
        None => referee(messages, &directory),
        Some("produce") => produce(messages, &directory),
        Some("consume") => consume(messages, &directory),
        Some(_) => Err(USAGE.into()),
    }
}

fn referee(messages: usize, parent: &Path) -> Result<()> {
    let store = tempfile::tempdir_in(parent)?;
    let (produce_time, produce_peak) = run_and_kill("produce", messages, store.path())?;
    let disk = disk_usage(store.path())? as f64;
    let (consume_time, consume_peak) = run_and_kill("consume", messages, store.path())?;
    store.close()?;
    let (write_time, read_time, plain_len) = plain_file(messages, parent)?;

    let score = |seconds: f64| messages as f64 / seconds;
    println!("{messages} messages, each checked for content and order\n");
    println!("{:24}{:>12}{:>12}", "", "wireloop", "plain file");
    println!("{:24}{produce_time:>12.2}{write_time:>12.2}", "write and flush, s");
    println!("{:24}{consume_time:>12.2}{read_time:>12.2}", "read, s");
    let scores = (score(produce_time + consume_time), score(write_time + read_time));
    println!("{:24}{:>12.0}{:>12.0}", "score, messages/s", scores.0, scores.1);
    println!("{:24}{disk:>12.0}{plain_len:>12}", "bytes on disk");
    println!("{:24}{produce_peak:>12.1}", "peak memory writing, MiB");
    println!("{:24}{consume_peak:>12.1}", "peak memory reading, MiB");
    Ok(())
}

/// Runs a phase in a process of its own, and kills that as soon as it has reported its seconds and its memory.
fn run_and_kill(phase: &str, messages: usize, directory: &Path) -> Result<(f64, f64)> {
    let mut child = Command::new(env::current_exe()?)
        .args(["--phase", phase, "--messages", &messages.to_string(), "--directory"])
        .arg(directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let report = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    child.kill()?;
    child.wait()?;
    let report = report.ok_or_else(|| format!("the phase {phase} has failed"))??;
    let (seconds, peak) = report.split_once(' ').ok_or("a faulty report")?;
    Ok((seconds.parse()?, peak.parse()?))
}

fn report_and_await_kill(started: Instant) -> Result<()> {
    let seconds = started.elapsed().as_secs_f64();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak_kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    println!("{seconds} {}", peak_kib.map_or(Ok(f64::NAN), str::parse)? * 1024.0 / MIB);
    io::stdin().read_line(&mut String::new())?;
    Err("the referee has gone".into())
}

fn produce(messages: usize, directory: &Path) -> Result<()> {
    let (names, started) = (names(), Instant::now());
    let access = AccessPoint::open(directory)?;
    // The producers stay open, so that only their flush stands between the messages and the kill.
    let _producers = on_each_thread(|thread| {
        let producer = access.producer()?;
        for stamp in plan(thread, messages) {
            let name = &names[stamp.destination];
            producer.send(match stamp.destination < THREADS {
                true => producer.create_bytes_message_to_queue(name, stamp.body()),
                false => producer.create_bytes_message_to_topic(name, stamp.body()),
            })?;
        }
        producer.flush()?;
        Ok(producer)
    })?;
    report_and_await_kill(started)
}

fn consume(messages: usize, directory: &Path) -> Result<()> {
    let mut sent = [[0; THREADS]; DESTINATIONS];
    for stamp in (0..THREADS).flat_map(|thread| plan(thread, messages)) {
        sent[stamp.destination][stamp.producer] += 1;
    }
    let (names, started) = (names(), Instant::now());
    let destinations: Vec<_> = (names.iter().enumerate())
        .map(
            |(index, name)| if index < THREADS { Destination::queue(name) } else { Destination::topic(name) },
        )
        .collect();
    let access = AccessPoint::open(directory)?;
    on_each_thread(|thread| {
        let own = (thread..DESTINATIONS).step_by(THREADS);
        let mut consumer = access.consumer();
        consumer.attach_queue(&names[thread], own.clone().skip(1).map(|topic| names[topic].as_str()))?;
        let mut seen = [[0; THREADS]; DESTINATIONS];
        while let Some(message) = consumer.poll()? {
            let body = message.body()?;
            let (producer, destination) = Stamp::origin(&body).ok_or("a body is damaged")?;
            let expected = Stamp { producer, destination, sequence: seen[destination][producer] };
            if *body != expected.body() || *message.destination() != destinations[destination] {
                return Err(format!("{} did not give {expected:?} next", message.destination()).into());
            }
            seen[destination][producer] += 1;
        }
        match own.into_iter().find(|&destination| seen[destination] != sent[destination]) {
            Some(short) => {
                Err(format!("{} gave {:?} of {:?}", names[short], seen[short], sent[short]).into())
            }
            None => Ok(consumer.close()?),
        }
    })?;
    report_and_await_kill(started)
}

/// The seconds that one thread takes to write and sync the same bodies and to read and check them, and their size.
fn plain_file(messages: usize, parent: &Path) -> Result<(f64, f64, u64)> {
    let stamps = || (0..THREADS).flat_map(|thread| plan(thread, messages));
    let file = tempfile::NamedTempFile::new_in(parent)?;
    let started = Instant::now();
    let mut writer = BufWriter::with_capacity(1 << 20, file.as_file());
    stamps().try_for_each(|stamp| writer.write_all(&stamp.body()))?;
    writer.flush()?;
    file.as_file().sync_data()?;
    let (write_time, started) = (started.elapsed().as_secs_f64(), Instant::now());
    let (mut reader, mut buffer) = (BufReader::with_capacity(1 << 20, File::open(file.path())?), Vec::new());
    for body in stamps().map(Stamp::body) {
        buffer.resize(body.len(), 0);
        reader.read_exact(&mut buffer)?;
        assert_eq!(buffer, body);
    }
    Ok((write_time, started.elapsed().as_secs_f64(), file.as_file().metadata()?.len()))
}

/// Identifies a message, and decides its content.
#[derive(Clone, Copy, Debug)]
struct Stamp {
    producer: usize,
    destination: usize,
    sequence: u32,
}

impl Stamp {
    /// From 80 to 120 bytes: the origin, and then noise that no other message has.
    fn body(self) -> Vec<u8> {
        let origin = [self.producer as u8, self.destination as u8];
        let seed = u64::from(u16::from_be_bytes(origin)) << 32 | u64::from(self.sequence);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut body = vec![0; random.usize(80..=120)];
        random.fill(&mut body);
        body[..2].copy_from_slice(&origin);
        body
    }

    fn origin(body: &[u8]) -> Option<(usize, usize)> {
        let [producer, destination] = body.first_chunk()?.map(usize::from);
        (producer < THREADS && destination < DESTINATIONS).then_some((producer, destination))
    }
}

/// What one producer sends, which is the same in every process.
fn plan(producer: usize, messages: usize) -> impl Iterator<Item = Stamp> {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(producer as u64), [0; DESTINATIONS]);
    (producer..messages).step_by(THREADS).map(move |_| {
        let destination = random.usize(..DESTINATIONS);
        counts[destination] += 1;
        Stamp { producer, destination, sequence: counts[destination] - 1 }
    })
}

fn names() -> Vec<String> {
    let name = |index| if index < THREADS { format!("QUEUE_{index}") } else { format!("TOPIC_{index}") };
    (0..DESTINATIONS).map(name).collect()
}

fn on_each_thread<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread has panicked")?).collect()
    })
}

fn disk_usage(path: &Path) -> io::Result<u64> {
    match fs::metadata(path)? {
        file if file.is_file() => Ok(file.blocks() * 512),
        _ => fs::read_dir(path)?.map(|entry| disk_usage(&entry?.path())).sum(),
    }
}
