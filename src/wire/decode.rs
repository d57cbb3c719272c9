//! Decodes requests as etcd does, where prost differs: a later choice in a oneof replaces an earlier one whole, groups
//! are skipped however they are numbered, and a field's number is cut to 32 bits.

use bytes::Bytes;

use super::proto::compare::Operand;
use super::proto::request_op::Request;
use super::proto::{Compare, DeleteRangeRequest, PutRequest, RangeRequest, RequestOp};
use super::protobuf::{Error, Value, request_fields};

/// One field of a request. etcd refuses a known field of the wrong type.
struct RequestField<'a>(&'a Bytes, Value<'a>);

impl RequestField<'_> {
    fn bytes(&self) -> Result<Bytes, Error> {
        if let Value::Bytes(part) = self.1 { Ok(self.0.slice_ref(part)) } else { Err(Error::Malformed) }
    }

    fn int(&self) -> Result<i64, Error> {
        if let Value::Varint(number) = self.1 { Ok(number.cast_signed()) } else { Err(Error::Malformed) }
    }
}

fn decode<T: Default>(
    message: &Bytes,
    set: impl Fn(&mut T, u32, RequestField<'_>) -> Result<(), Error>,
) -> Result<T, Error> {
    let mut decoded = T::default();
    for field in request_fields(message) {
        let (number, value) = field?;
        set(&mut decoded, number, RequestField(message, value))?;
    }
    Ok(decoded)
}

pub(super) fn range(message: &Bytes) -> Result<RangeRequest, Error> {
    decode(message, |range: &mut RangeRequest, number, field| {
        match number {
            1 => range.key = field.bytes()?,
            2 => range.range_end = field.bytes()?,
            4 => range.revision = field.int()?,
            7 => range.serializable = field.int()? != 0,
            _ => {}
        }
        Ok(())
    })
}

pub(super) fn put(message: &Bytes) -> Result<PutRequest, Error> {
    decode(message, |put: &mut PutRequest, number, field| {
        match number {
            1 => put.key = field.bytes()?,
            2 => put.value = field.bytes()?,
            3 => put.lease = field.int()?,
            5 => put.ignore_value = field.int()? != 0,
            6 => put.ignore_lease = field.int()? != 0,
            _ => {}
        }
        Ok(())
    })
}

pub(super) fn delete(message: &Bytes) -> Result<DeleteRangeRequest, Error> {
    decode(message, |delete: &mut DeleteRangeRequest, number, field| {
        match number {
            1 => delete.key = field.bytes()?,
            2 => delete.range_end = field.bytes()?,
            _ => {}
        }
        Ok(())
    })
}

pub(super) fn compare(message: &Bytes) -> Result<Compare, Error> {
    decode(message, |compare: &mut Compare, number, field| {
        match number {
            1 => compare.result = field.int()? as i32,
            2 => compare.target = field.int()? as i32,
            3 => compare.key = field.bytes()?,
            4 => compare.operand = Some(Operand::Version(field.int()?)),
            5 => compare.operand = Some(Operand::CreateRevision(field.int()?)),
            6 => compare.operand = Some(Operand::ModRevision(field.int()?)),
            7 => compare.operand = Some(Operand::Value(field.bytes()?)),
            8 => compare.operand = Some(Operand::Lease(field.int()?)),
            64 => compare.range_end = field.bytes()?,
            _ => {}
        }
        Ok(())
    })
}

pub(super) fn operation(message: &Bytes) -> Result<RequestOp, Error> {
    decode(message, |op: &mut RequestOp, number, field| {
        op.request = Some(match number {
            1 => Request::Range(range(&field.bytes()?)?),
            2 => Request::Put(put(&field.bytes()?)?),
            3 => Request::Delete(delete(&field.bytes()?)?),
            4 => Request::Txn(field.bytes()?),
            _ => return Ok(()),
        });
        Ok(())
    })
}
