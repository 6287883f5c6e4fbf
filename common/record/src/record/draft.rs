//! One pass for a run of steps: a record is scanned once, edited as a list of fields, and written
//! once.
//!
//! A draft handles only the plain case, in which each name is spelled exactly or is clearly absent.
//! Anything else is [`Undecided`]: the draft is thrown away and the steps run one by one, so they
//! alone hold the rules for variants, arrays and errors.

use bytes::{BufMut, BytesMut};

use super::{Form, Record};
use crate::json::{self, Json, Kind, MAX_DEPTH};
use crate::path::{Path, Segment, WRAPPER_KEYS, is_alike};

/// A list of fields can take several times the memory of their text.
const MAX_RECORD_BYTES: usize = 4 << 20;
/// Results share blocks of up to this size, which saves an allocation for each.
const MAX_BLOCK_BYTES: usize = 32 << 10;
/// The initial of a name that may equal one with another first byte.
const ANY_INITIAL: u8 = 0;

/// The record needs the steps one by one.
#[derive(Debug)]
pub struct Undecided;

/// A step that can work on a [`Draft`].
pub trait Editor {
    /// Does exactly what the step does to a record, and returns whether the record passes. It may
    /// see a record again afterwards, so it must count nothing.
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided>;
}

/// A value of a draft. Offsets run through the record's text and on into the added text.
#[derive(Clone, Copy)]
pub struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
struct Field {
    key: Span,
    value: Span,
    /// The value's place among the opened objects.
    opened: Option<u32>,
    initial: u8,
}

#[derive(Default)]
struct Object {
    fields: Vec<Field>,
    parent: usize,
    is_changed: bool,
}

/// Runs editors on one record after another, and reuses its memory.
#[derive(Default)]
pub struct Drafter {
    objects: Vec<Object>,
    added: Vec<u8>,
    block: BytesMut,
    block_bytes: usize,
    undecided_in_a_row: usize,
}

impl Drafter {
    /// Returns how many editors the record passed, and changes it only if that is all of them.
    #[inline]
    pub fn run(
        &mut self,
        record: &mut Record,
        editors: &[&dyn Editor],
    ) -> Result<usize, Undecided> {
        // Where no record is plain, ever fewer pay for the attempt.
        let passed = match self.undecided_in_a_row.count_ones() {
            0 | 1 => self.attempt(record, editors),
            _ => Err(Undecided),
        };
        self.undecided_in_a_row = if passed.is_ok() { 0 } else { self.undecided_in_a_row + 1 };
        passed
    }

    fn attempt(
        &mut self,
        record: &mut Record,
        editors: &[&dyn Editor],
    ) -> Result<usize, Undecided> {
        let view = record.view();
        if matches!(record.form, Form::WithMetadata { .. }) || view.is_unread() {
            return Err(Undecided);
        }
        let text = view.json().map_err(|_| Undecided)?.bytes();
        if text.len() > MAX_RECORD_BYTES {
            return Err(Undecided);
        }
        let Self { objects, added, block, block_bytes, .. } = self;
        added.clear();
        let mut draft = Draft { record, text, added, objects, count: 0, root: 0 };
        draft.open(Span { start: 0, end: text.len() as u32 }, 0)?;
        for (passed, editor) in editors.iter().enumerate() {
            if !editor.edit(&mut draft)? {
                return Ok(passed);
            }
        }
        if draft.objects[draft.root].is_changed {
            let size = draft.size(draft.root);
            if block.capacity() < size {
                *block_bytes = (4 * *block_bytes).min(MAX_BLOCK_BYTES).max(size);
                *block = BytesMut::with_capacity(*block_bytes);
            }
            draft.write(draft.root, block);
            let form = view.edited_form();
            drop(view);
            (record.payload, record.form) = (block.split().freeze(), form);
        }
        Ok(editors.len())
    }
}

/// A record between two editors.
pub struct Draft<'a> {
    /// The record as it was before the first editor.
    pub record: &'a Record,
    text: &'a [u8],
    added: &'a mut Vec<u8>,
    /// The first `count` are this record's.
    objects: &'a mut Vec<Object>,
    count: usize,
    root: usize,
}

/// A field, by its object and its place there.
#[derive(Clone, Copy)]
pub struct Spot(usize, usize);

impl Draft<'_> {
    /// Whether a draft can follow the path: it names keys and nothing else.
    pub fn takes(path: &Path) -> bool {
        let is_key = |segment: &Segment| matches!(segment, Segment::Key(_));
        path.segments().is_some_and(|own| !own.is_empty() && own.iter().all(is_key))
    }

    pub fn find(&mut self, path: &Path) -> Result<Option<Spot>, Undecided> {
        self.walk(self.root, path, false)
    }

    /// The keys of the record, and of each object that a path has led into.
    pub fn keys(&self) -> impl Iterator<Item = Json<'_>> {
        self.objects[..self.count].iter().flat_map(|own| &own.fields).map(|own| self.json(own.key))
    }

    pub fn value(&mut self, Spot(object, at): Spot) -> Result<Span, Undecided> {
        let field = self.objects[object].fields[at];
        let Some(inner) = self.changed_object(&field) else { return Ok(field.value) };
        let mut text = Vec::with_capacity(self.size(inner));
        self.write(inner, &mut text);
        self.add(&text)
    }

    #[inline]
    pub fn json(&self, span: Span) -> Json<'_> {
        Json::trusted(bytes_at(self.text, self.added, span))
    }

    /// Takes in a new value, which must be valid JSON on one line.
    #[inline]
    pub fn add(&mut self, value: &[u8]) -> Result<Span, Undecided> {
        self.add_with(|added| added.extend_from_slice(value))
    }

    /// Gives the field at `path` a value, and makes its place if need be.
    pub fn put(&mut self, path: &Path, value: Span) -> Result<(), Undecided> {
        self.put_under(self.root, path, value)
    }

    pub fn remove(&mut self, Spot(object, at): Spot) {
        self.objects[object].fields.remove(at);
        self.mark_changed(object);
    }

    /// The caller must see that the name is not taken, which a later `find` of it tells.
    pub fn rename(&mut self, Spot(object, at): Spot, name: &str) -> Result<(), Undecided> {
        let key = self.add_with(|added| json::write_str(added, name))?;
        let field = &mut self.objects[object].fields[at];
        (field.key, field.initial) = (key, initial_of(name.as_bytes()));
        self.mark_changed(object);
        Ok(())
    }

    /// Keeps only the values at these paths, in their order, and returns how many there were.
    pub fn select(&mut self, paths: &[Path]) -> Result<usize, Undecided> {
        let (old, new, mut found) = (self.root, self.new_object(self.count), 0);
        for path in paths {
            if let Some(spot) = self.find(path)? {
                let value = self.value(spot)?;
                self.put_under(new, path, value)?;
                found += 1;
            }
        }
        let old = &self.objects[old];
        // It may be the same record again, whose white space must then stay.
        if !old.is_changed && old.fields.len() == self.objects[new].fields.len() {
            return Err(Undecided);
        }
        self.root = new;
        self.mark_changed(new);
        Ok(found)
    }

    fn put_under(&mut self, root: usize, path: &Path, value: Span) -> Result<(), Undecided> {
        let spot = self.walk(root, path, true)?.ok_or(Undecided)?;
        self.replace(path, spot, value)
    }

    /// Gives another value to the field that `path` found.
    pub fn replace(&mut self, path: &Path, spot: Spot, value: Span) -> Result<(), Undecided> {
        let new = self.json(value);
        let depth = path.segments().map_or(0, <[_]>::len);
        let is_container = matches!(new.kind(), Kind::Array | Kind::Object);
        let openers = || memchr::memchr2_iter(b'[', b'{', new.bytes()).count();
        if depth + if is_container { openers() } else { 0 } > MAX_DEPTH {
            return Err(Undecided);
        }
        let (Spot(object, at), old) = (spot, self.value(spot)?);
        if self.json(old) != self.json(value) {
            let field = &mut self.objects[object].fields[at];
            (field.value, field.opened) = (value, None);
            self.mark_changed(object);
        }
        Ok(())
    }

    /// A field that it `creates` has no text for a value, which reads as null.
    fn walk(&mut self, root: usize, path: &Path, creates: bool) -> Result<Option<Spot>, Undecided> {
        let mut last = None;
        for segment in path.segments().ok_or(Undecided)? {
            let Segment::Key(name) = segment else { return Err(Undecided) };
            let object = match last {
                None => root,
                Some(Spot(parent, at)) => {
                    let Field { value, opened, .. } = self.objects[parent].fields[at];
                    let object = match (opened, self.json(value).kind()) {
                        (Some(object), _) => object as usize,
                        (None, Kind::Null) if creates => self.new_object(parent),
                        (None, Kind::Null) => return Ok(None),
                        (None, _) => self.open(value, parent)?,
                    };
                    self.objects[parent].fields[at].opened = Some(object as u32);
                    object
                }
            };
            let at = match self.place_of(object, name.as_bytes(), path)? {
                Some(at) => at,
                None if !creates => return Ok(None),
                None => {
                    let key = self.add_with(|added| json::write_str(added, name))?;
                    let (value, initial) = (Span { start: 0, end: 0 }, initial_of(name.as_bytes()));
                    self.objects[object].fields.push(Field { key, value, opened: None, initial });
                    self.objects[object].fields.len() - 1
                }
            };
            last = Some(Spot(object, at));
        }
        Ok(last)
    }

    /// Where the object has this very name, provided that no other key might be meant by it.
    #[inline]
    fn place_of(
        &self,
        object: usize,
        name: &[u8],
        path: &Path,
    ) -> Result<Option<usize>, Undecided> {
        let (fields, initial, mut found) = (&self.objects[object].fields, initial_of(name), None);
        let may_mean = |key: &[u8]| {
            is_alike(key, name)
                || (key.iter().any(|byte| matches!(byte, b'.' | b'[' | b'/')) && !path.is_field())
        };
        for (at, field) in fields.iter().enumerate() {
            if field.initial != initial && field.initial != ANY_INITIAL && initial != ANY_INITIAL {
                continue;
            }
            let key = self.json(field.key);
            let written = &key.bytes()[1..key.bytes().len() - 1];
            if written.iter().fold(false, |escaped, byte| escaped | (*byte == b'\\')) {
                key.as_str().filter(|key| !may_mean(key.as_bytes())).ok_or(Undecided)?;
            } else if written == name && found.is_none() {
                found = Some(at);
            } else if may_mean(written) {
                return Err(Undecided);
            }
        }
        let is_wrapper = |first: &Field| {
            matches!(first.initial, b't' | ANY_INITIAL)
                && WRAPPER_KEYS.iter().any(|key| self.json(first.key).is_str(key))
        };
        if found.is_none() && fields.first().is_some_and(is_wrapper) {
            return Err(Undecided);
        }
        Ok(found)
    }

    fn new_object(&mut self, parent: usize) -> usize {
        if self.count == self.objects.len() {
            self.objects.push(Object { fields: Vec::with_capacity(16), ..Object::default() });
        }
        let object = &mut self.objects[self.count];
        object.fields.clear();
        (object.parent, object.is_changed) = (parent, false);
        self.count += 1;
        self.count - 1
    }

    fn open(&mut self, span: Span, parent: usize) -> Result<usize, Undecided> {
        let object = self.new_object(parent);
        let whole = Json::trusted(bytes_at(self.text, self.added, span));
        if whole.kind() != Kind::Object {
            return Err(Undecided);
        }
        let span_of = |part: Json<'_>| {
            let offset = part.bytes().as_ptr().addr() - whole.bytes().as_ptr().addr();
            let start = span.start + offset as u32;
            Span { start, end: start + part.bytes().len() as u32 }
        };
        let fields = &mut self.objects[object].fields;
        for (key, value) in whole.members() {
            let initial = initial_of(&key.bytes()[1..]);
            fields.push(Field { key: span_of(key), value: span_of(value), opened: None, initial });
        }
        Ok(object)
    }

    #[inline]
    fn add_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<Span, Undecided> {
        let start = (self.text.len() + self.added.len()) as u32;
        write(self.added);
        let end = (self.text.len() + self.added.len()).try_into().map_err(|_| Undecided)?;
        Ok(Span { start, end })
    }

    /// A root is its own parent.
    fn mark_changed(&mut self, mut object: usize) {
        while !std::mem::replace(&mut self.objects[object].is_changed, true) {
            object = self.objects[object].parent;
        }
    }

    #[inline]
    fn changed_object(&self, field: &Field) -> Option<usize> {
        field.opened.map(|object| object as usize).filter(|at| self.objects[*at].is_changed)
    }

    fn size(&self, object: usize) -> usize {
        let length = |span: Span| (span.end - span.start) as usize;
        let size = |field: &Field| {
            let inner = self.changed_object(field);
            length(field.key) + 2 + inner.map_or(length(field.value), |inner| self.size(inner))
        };
        self.objects[object].fields.iter().map(size).sum::<usize>() + 2
    }

    fn write(&self, object: usize, out: &mut impl BufMut) {
        // Neighbours in the record's text, with just a comma or colon between, are one copy.
        let mut run = Span { start: 0, end: 0 };
        let mut append = |out: &mut _, mark: u8, part: Span| {
            if run.end != 0
                && part.start == run.end + 1
                && self.text.get(run.end as usize) == Some(&mark)
            {
                return run.end = part.end;
            }
            BufMut::put_slice(out, bytes_at(self.text, self.added, run));
            BufMut::put_slice(out, &[mark]);
            run = part;
        };
        let (fields, nothing) = (&self.objects[object].fields, Span { start: 0, end: 0 });
        if fields.is_empty() {
            return out.put_slice(b"{}");
        }
        for (at, field) in fields.iter().enumerate() {
            append(out, if at == 0 { b'{' } else { b',' }, field.key);
            match self.changed_object(field) {
                None => append(out, b':', field.value),
                Some(inner) => {
                    append(out, b':', nothing);
                    self.write(inner, out);
                }
            }
        }
        append(out, b'}', nothing);
    }
}

#[inline(always)]
fn bytes_at<'a>(text: &'a [u8], added: &'a [u8], Span { start, end }: Span) -> &'a [u8] {
    let (start, end) = (start as usize, end as usize);
    text.get(start..end).unwrap_or_else(|| &added[start - text.len()..end - text.len()])
}

/// Names that may mean each other have the same initial, unless one has [`ANY_INITIAL`].
#[inline(always)]
fn initial_of(name: &[u8]) -> u8 {
    match name.first() {
        Some(byte) if byte.is_ascii_alphanumeric() || *byte == b'_' => byte.to_ascii_lowercase(),
        _ => ANY_INITIAL,
    }
}
