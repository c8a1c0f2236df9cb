//! A value as its difference from an earlier one, by zstd with that one as its dictionary.

use onceward_core::MAX_VALUE_BYTES;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

/// Nothing, unless the difference is much smaller than the value.
pub(super) fn make(earlier: &str, value: &str) -> Option<Vec<u8>> {
    let (mut context, mut delta) = (CCtx::try_create()?, Vec::with_capacity(value.len() / 2));
    // The window has to reach back over all of both, and only long-distance matching searches that far.
    let window_log = (earlier.len() + value.len()).next_power_of_two().ilog2().clamp(10, 27);
    for parameter in [
        CParameter::CompressionLevel(1),
        CParameter::WindowLog(window_log),
        CParameter::EnableLongDistanceMatching(true),
    ] {
        context.set_parameter(parameter).ok()?;
    }
    context.ref_prefix(earlier.as_bytes()).ok()?;
    context.compress2(&mut delta, value.as_bytes()).ok().map(|_| delta)
}

pub(super) fn apply(earlier: &str, delta: &[u8]) -> Result<String, String> {
    let size =
        zstd_safe::get_frame_content_size(delta).ok().flatten().and_then(|size| usize::try_from(size).ok());
    let mut value = Vec::with_capacity(
        size.filter(|&size| size <= 4 * MAX_VALUE_BYTES).ok_or("its difference has no size")?,
    );
    let mut context = DCtx::try_create().ok_or("there is no memory to unpack it")?;
    context
        .ref_prefix(earlier.as_bytes())
        .and_then(|_| context.decompress(&mut value, delta))
        .map_err(zstd_safe::get_error_name)?;
    String::from_utf8(value).map_err(|error| error.to_string())
}
