//! Blocking sockets behind channels: each connection has a thread that reads, and one that writes.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel};
use std::thread;
use std::time::Duration;
use tasklane_core::driver::{Attempt, ConnEvent, ConnId, Core, Exit};
use tasklane_core::{DialError, Time};

/// A peer that reads nothing for this long loses its connection, which frees the writer's thread.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// What other threads tell the loop.
pub enum Message {
    Socket(Event),
    Finished(Attempt, Exit),
}

pub enum Event {
    Accepted(TcpStream),
    Dialled(ConnId, Result<TcpStream, DialError>),
    Read(ConnId, Vec<u8>),
    Closed(ConnId),
}

pub struct Sockets {
    pub messages: SyncSender<Message>,
    /// A connection that is being dialled has no writer yet.
    writers: BTreeMap<ConnId, Option<Sender<Vec<u8>>>>,
}

impl Sockets {
    pub fn new(listener: TcpListener, messages: SyncSender<Message>) -> Self {
        let accepted = messages.clone();
        thread::spawn(move || {
            let mut streams = listener.incoming().flatten();
            streams.try_for_each(|it| accepted.send(Message::Socket(Event::Accepted(it))).ok())
        });
        Self { messages, writers: BTreeMap::new() }
    }

    pub fn dial(&mut self, conn: ConnId, address: String) {
        self.writers.insert(conn, None);
        let messages = self.messages.clone();
        thread::spawn(move || {
            let stream = TcpStream::connect(address).map_err(DialError::from);
            messages.send(Message::Socket(Event::Dialled(conn, stream))).ok()
        });
    }

    pub fn transmit(&self, conn: ConnId, bytes: Vec<u8>) {
        if let Some(Some(writer)) = self.writers.get(&conn) {
            // If the writer has failed, the reader is about to say that the connection has closed.
            let _ = writer.send(bytes);
        }
    }

    /// The writer's thread sends what it has, and then shuts the socket.
    pub fn close(&mut self, conn: ConnId) {
        self.writers.remove(&conn);
    }

    pub fn tell(&mut self, core: &mut Core, now: Time, event: Event) {
        match event {
            Event::Accepted(stream) => {
                let from = stream.peer_addr().map(|it| it.to_string()).unwrap_or_default();
                self.open(core.accept(now, from), stream);
            }
            Event::Dialled(conn, Ok(stream)) if self.writers.contains_key(&conn) => {
                self.open(conn, stream);
                core.on_connection(now, conn, ConnEvent::Connected);
            }
            Event::Dialled(_, Ok(_)) => {}
            Event::Dialled(conn, Err(error)) => {
                self.close(conn);
                core.on_connection(now, conn, ConnEvent::DialFailed(error));
            }
            Event::Read(conn, bytes) => core.on_connection(now, conn, ConnEvent::Received(&bytes)),
            Event::Closed(conn) => {
                self.close(conn);
                core.on_connection(now, conn, ConnEvent::Closed);
            }
        }
    }

    fn open(&mut self, conn: ConnId, stream: TcpStream) {
        let ((writer, to_write), messages) = (channel(), self.messages.clone());
        self.writers.insert(conn, Some(writer));
        thread::spawn(move || {
            thread::scope(|scope| {
                scope.spawn(|| write(&stream, to_write));
                read(&stream, conn, &messages);
            })
        });
    }
}

fn write(mut stream: &TcpStream, to_write: Receiver<Vec<u8>>) {
    let _ = stream.set_nodelay(true).and(stream.set_write_timeout(Some(WRITE_TIMEOUT)));
    let _ = to_write.iter().try_for_each(|bytes| stream.write_all(&bytes));
    let _ = stream.shutdown(Shutdown::Both);
}

fn read(mut stream: &TcpStream, conn: ConnId, messages: &SyncSender<Message>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = stream.read(&mut buffer) {
        let _ = messages.send(Message::Socket(Event::Read(conn, buffer[..len].into())));
    }
    let _ = messages.send(Message::Socket(Event::Closed(conn)));
}
