//! A page as it is sent. Clients share it, and each borrows one piece at a time, so that the exporter can take the
//! rest back from a client that has stalled.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream::{self, LocalBoxStream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};

use super::text::{CHUNK_BYTES, Page};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContentEncoding {
    Plain,
    Gzip,
}

pub(super) struct EncodedPage {
    /// Empty once the page has been withdrawn.
    chunks: RefCell<Vec<Bytes>>,
    pub(super) bytes: usize,
}

pub(super) type PageBody = StreamBody<LocalBoxStream<'static, io::Result<Frame<Bytes>>>>;

impl EncodedPage {
    pub(super) fn new(page: Page, encoding: ContentEncoding) -> io::Result<Self> {
        let chunks = match encoding {
            ContentEncoding::Plain => page.finish().into_iter().map(Bytes::from).collect(),
            ContentEncoding::Gzip => compress(page.finish())?,
        };
        Ok(Self { bytes: chunks.iter().map(Bytes::len).sum(), chunks: chunks.into() })
    }

    /// The page's pieces, each of which is looked up only when the client is ready for it.
    pub(super) fn body(self: Rc<Self>) -> PageBody {
        let count = self.chunks.borrow().len();
        let frames = (0..count).map(move |index| match self.chunks.borrow().get(index) {
            Some(chunk) => Ok(Frame::data(chunk.clone())),
            None => Err(io::Error::other("the page was withdrawn")),
        });
        StreamBody::new(Box::pin(stream::iter(frames)))
    }

    /// Frees the text. A reply that is still under way ends short of its Content-Length, which a client takes as an
    /// error.
    pub(super) fn withdraw(&self) {
        self.chunks.take();
    }
}

fn compress(text: Vec<String>) -> io::Result<Vec<Bytes>> {
    let (mut encoder, mut chunks) = (GzEncoder::new(Vec::new(), Compression::fast()), Vec::new());
    for piece in text {
        encoder.write_all(piece.as_bytes())?;
        if encoder.get_ref().len() >= CHUNK_BYTES {
            chunks.push(Bytes::copy_from_slice(encoder.get_ref()));
            encoder.get_mut().clear();
        }
    }
    chunks.push(encoder.finish()?.into());
    Ok(chunks)
}
