//! The matches on their way to whoever takes them, and the news of what became of them.

use std::collections::VecDeque;

use faucet_core::{Ack, Batch, Record, Row};
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedSender};

/// About messages in hand, by their numbers.
pub enum News {
    Delivered(Vec<u64>),
    /// It comes before any other news of that message.
    Refused(u64),
    /// Nothing more will be heard of them.
    Dropped(Vec<u64>),
    /// The destination will take no more.
    Full,
}

#[derive(Default)]
struct Page {
    rows: Vec<Row>,
    numbers: Vec<u64>,
    bytes: usize,
}

pub struct Outbox {
    sender: Option<Sender<Batch>>,
    /// Set if a match leaves the queue.
    news: Option<UnboundedSender<News>>,
    pages: VecDeque<Page>,
    page_rows: usize,
    pub rows: usize,
    pub bytes: usize,
}

impl Outbox {
    pub fn new(page_rows: usize, news: Option<UnboundedSender<News>>) -> (Self, Receiver<Batch>) {
        let (sender, receiver) = mpsc::channel(2);
        let pages = VecDeque::new();
        (Self { sender: Some(sender), news, pages, page_rows, rows: 0, bytes: 0 }, receiver)
    }

    pub fn add(&mut self, number: u64, record: Record) {
        let is_full =
            |page: &Page| page.rows.len() >= self.page_rows || page.bytes >= Batch::TARGET_BYTES;
        if self.pages.back().is_none_or(is_full) {
            self.pages.push_back(Page::default());
        }
        let (page, bytes) = (self.pages.back_mut().expect("it has one"), record.payload().len());
        (page.bytes, self.bytes, self.rows) =
            (page.bytes + bytes, self.bytes + bytes, self.rows + 1);
        page.rows.push(Ok(record));
        page.numbers.push(number);
    }

    /// Whether nobody takes matches any more.
    pub fn is_deserted(&self) -> bool {
        self.sender.as_ref().is_some_and(Sender::is_closed)
    }

    /// Waits until it has handed over one batch, or found that it cannot. It is safe to cancel.
    pub async fn hand_over(&mut self) {
        let Some(sender) = self.sender.clone().filter(|_| self.rows > 0) else {
            return std::future::pending().await;
        };
        let permit = sender.reserve().await;
        if let (Some(batch), Ok(permit)) = (self.next_batch(), permit) {
            permit.send(batch);
        }
    }

    /// Tells the taker that no more will come, once it has all.
    pub fn close_if_empty(&mut self) {
        self.sender.take_if(|_| self.pages.is_empty());
    }

    /// What it holds is dropped, and so stays in the queue.
    pub fn abandon(&mut self) {
        while self.next_batch().is_some() {}
        self.sender = None;
    }

    fn next_batch(&mut self) -> Option<Batch> {
        let Page { rows, numbers, bytes } = self.pages.pop_front()?;
        (self.rows, self.bytes) = (self.rows - rows.len(), self.bytes - bytes);
        let ack = self.news.clone().map_or(Ack::None, |news| {
            let unsettled = Unsettled { numbers, news };
            Ack::rows(move |rows| unsettled.delivered(rows))
        });
        Some(Batch::new(rows, ack))
    }
}

struct Unsettled {
    numbers: Vec<u64>,
    news: UnboundedSender<News>,
}

impl Unsettled {
    fn delivered(&self, rows: std::ops::Range<usize>) {
        // A pass that has failed no longer listens.
        let _ = self.news.send(News::Delivered(self.numbers[rows].to_vec()));
    }
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        let _ = self.news.send(News::Dropped(std::mem::take(&mut self.numbers)));
    }
}
