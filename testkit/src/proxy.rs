//! A TCP proxy on loopback that breaks connections on demand.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToClient,
    Both,
}

impl Direction {
    fn lanes(self) -> std::ops::Range<usize> {
        match self {
            Self::ToServer => 0..1,
            Self::ToClient => 1..2,
            Self::Both => 0..2,
        }
    }
}

/// Forwards its port to another on loopback, until it is dropped. It runs on the test's runtime.
pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    _listener: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    connections: AtomicU64,
    open: AtomicU64,
    bytes: [AtomicU64; 2],
}

#[derive(Default, Clone, Copy)]
struct Faults {
    /// A connection lives until this changes.
    cuts: u64,
    refusing: bool,
    delay: Duration,
    stalled: [bool; 2],
    /// The byte count at which each lane triggers a cut.
    cut_at: [Option<u64>; 2],
    /// What marks a record, and how many may reach the server in a second.
    throttle: Option<(&'static [u8], u32)>,
}

impl Proxy {
    pub async fn start(server_port: u16) -> Self {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a loopback port");
        let port = socket.local_addr().expect("it is bound").port();
        let shared = Arc::<Shared>::default();
        let mut listener = JoinSet::new();
        listener.spawn(listen(socket, server_port, Arc::clone(&shared)));
        Self { port, shared, _listener: listener }
    }

    /// Drops every open connection, with whatever it was holding. New ones are still accepted.
    pub fn cut(&self) {
        self.shared.cut();
    }

    /// Cuts, once, when exactly `bytes` more have passed in one direction.
    pub fn cut_after(&self, direction: Direction, bytes: u64) {
        self.shared.faults.send_modify(|faults| {
            for lane in direction.lanes() {
                faults.cut_at[lane] = Some(self.shared.bytes[lane].load(SeqCst) + bytes);
            }
        });
    }

    /// Closes new connections at once, until [`Self::accept`]. Open ones go on.
    pub fn refuse(&self) {
        self.shared.faults.send_modify(|faults| faults.refusing = true);
    }

    pub fn accept(&self) {
        self.shared.faults.send_modify(|faults| faults.refusing = false);
    }

    /// Holds back all bytes, on new connections too, until [`Self::resume`].
    pub fn stall(&self, direction: Direction) {
        self.shared.faults.send_modify(|faults| faults.stalled[direction.lanes()].fill(true));
    }

    /// Passes only `per_second` records to the server, until [`Self::resume`]. A record is known by
    /// its `marker`, so that at a rate of 0 a client can log in and yet write nothing.
    pub fn throttle(&self, marker: &'static [u8], per_second: u32) {
        self.shared.faults.send_modify(|faults| faults.throttle = Some((marker, per_second)));
    }

    pub fn resume(&self) {
        self.shared.faults.send_modify(|faults| {
            faults.stalled = [false; 2];
            faults.throttle = None;
        });
    }

    /// Holds each read, of up to 64 KiB, for this long in both directions.
    pub fn delay(&self, delay: Duration) {
        self.shared.faults.send_modify(|faults| faults.delay = delay);
    }

    /// How many connections clients have made, refused ones included.
    pub fn connections(&self) -> u64 {
        self.shared.connections.load(SeqCst)
    }

    pub fn open_connections(&self) -> u64 {
        self.shared.open.load(SeqCst)
    }

    /// How many cuts there have been.
    pub fn cuts(&self) -> u64 {
        self.shared.faults.borrow().cuts
    }

    /// How many bytes have been passed on.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.shared.bytes[direction.lanes()].iter().map(|count| count.load(SeqCst)).sum()
    }
}

async fn listen(socket: TcpListener, server_port: u16, shared: Arc<Shared>) {
    let mut links = JoinSet::new();
    while let Ok((client, _)) = socket.accept().await {
        while links.try_join_next().is_some() {}
        let (faults, shared) = (*shared.faults.borrow(), Arc::clone(&shared));
        shared.connections.fetch_add(1, SeqCst);
        if faults.refusing {
            continue;
        }
        shared.open.fetch_add(1, SeqCst);
        links.spawn(async move {
            tokio::select! {
                biased;
                _ = shared.when(|now| now.cuts != faults.cuts) => {}
                _ = shared.link(client, server_port) => {}
            }
            shared.open.fetch_sub(1, SeqCst);
        });
    }
}

impl Shared {
    fn cut(&self) {
        self.faults.send_modify(|faults| {
            faults.cuts += 1;
            faults.cut_at = [None; 2];
        });
    }

    async fn when(&self, holds: impl FnMut(&Faults) -> bool) -> Faults {
        *self.faults.subscribe().wait_for(holds).await.expect("the sender is ours")
    }

    async fn link(&self, mut client: TcpStream, server_port: u16) -> io::Result<((), ())> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(self.pump(0, from_client, to_server), self.pump(1, from_server, to_client))
    }

    async fn pump(
        &self,
        lane: usize,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut buffer).await;
            let faults = self.when(|faults| !faults.stalled[lane]).await;
            let read = read? as u64;
            if read == 0 {
                return to.shutdown().await;
            }
            if !faults.delay.is_zero() {
                tokio::time::sleep(faults.delay).await;
            }
            let passed = self.bytes[lane].load(SeqCst);
            let allowed = faults.cut_at[lane].map_or(u64::MAX, |at| at.saturating_sub(passed));
            self.bytes[lane].fetch_add(read.min(allowed), SeqCst);
            let bytes = &buffer[..read.min(allowed) as usize];
            match faults.throttle.filter(|_| lane == 0) {
                Some(throttle) => self.trickle(bytes, throttle, &mut to).await?,
                None => to.write_all(bytes).await?,
            }
            if read >= allowed {
                self.cut();
                return Ok(());
            }
        }
    }

    async fn trickle(
        &self,
        bytes: &[u8],
        (marker, per_second): (&[u8], u32),
        to: &mut WriteHalf<'_>,
    ) -> io::Result<()> {
        for piece in bytes.chunks(2 << 10) {
            let records = piece.windows(marker.len()).filter(|found| *found == marker).count();
            if records > 0 {
                let wait = Duration::from_secs(records as u64).checked_div(per_second);
                let resumed = self.when(|faults| faults.throttle.is_none());
                let _ = tokio::time::timeout(wait.unwrap_or(Duration::MAX), resumed).await;
            }
            to.write_all(piece).await?;
        }
        Ok(())
    }
}
