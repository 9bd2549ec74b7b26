//! A 4-bit layer on the CPU, through `extern "C"` alone.
//! Build: rustc --edition 2021 -L <the library's folder> -C link-arg=-Wl,-rpath,<that folder> layer.rs
//!
//! Each struct ends after the last field that is set: the library reads a shorter one as if the rest were zero.

use std::ffi::{c_char, c_void, CStr};
use std::mem::size_of;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;
type Error = [c_char; 2048];

/// `struct_size` and `flags`, then the struct's own fields.
#[repr(C)]
struct Growable<T>(u32, u32, T);

fn sized<T>(fields: T) -> Growable<T> {
    Growable(size_of::<Growable<T>>() as u32, 0, fields)
}

#[repr(C)]
struct Tensor {
    data: *const c_void,
    device: [i32; 2],
    ndim: i32,
    dtype: Dtype,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Dtype(u8, u8, u16);

#[repr(C)]
struct Source {
    format: i32,
    gptq_writer: i32,
    n: i64,
    k: i64,
    group_size: i64,
    codes: *const Tensor,
    scales: *const Tensor,
}

#[repr(C)]
struct WeightAttrs {
    sources: *const *const Growable<Source>,
    source_count: i64,
}

#[repr(C)]
struct Tensors {
    x: *const Tensor,
    weight: Handle,
    dense_weight: *const Tensor,
    y: *const Tensor,
}

#[repr(C)]
#[derive(Default)]
struct PlanInfo {
    max_m: i64,
    max_batches: i64,
    workspace_size: u64,
}

#[repr(C)]
struct Launch {
    stream: Handle,
    workspace: *mut u8,
    workspace_size: u64,
}

#[link(name = "tilewright")]
extern "C" {
    fn tw_context_create(attrs: &Growable<[i32; 2]>, context: &mut Handle, error: &mut Error) -> i32;
    fn tw_weight_create(context: Handle, attrs: &Growable<WeightAttrs>, weight: &mut Handle, error: &mut Error) -> i32;
    fn tw_linear_plan(context: Handle, attrs: Handle, t: &Growable<Tensors>, plan: &mut Handle, error: &mut Error) -> i32;
    fn tw_plan_get_info(plan: Handle, info: &mut Growable<PlanInfo>, error: &mut Error) -> i32;
    fn tw_linear_run(plan: Handle, tensors: &Growable<Tensors>, launch: &Growable<Launch>, error: &mut Error) -> i32;
    fn tw_plan_destroy(plan: Handle);
    fn tw_weight_destroy(weight: Handle);
    fn tw_context_destroy(context: Handle);
}

const CPU: [i32; 2] = [1, 0];
const UINT8: Dtype = Dtype(1, 8, 1);
const FLOAT32: Dtype = Dtype(2, 32, 1);
const FORMAT_CODES: i32 = 1;

fn matrix<T>(data: *const T, dtype: Dtype, shape: &'static [i64; 2]) -> Tensor {
    Tensor { data: data.cast(), device: CPU, ndim: 2, dtype, shape: shape.as_ptr(), strides: null(), byte_offset: 0 }
}

fn check(call: impl FnOnce(&mut Error) -> i32) -> Result<(), String> {
    let mut error = [0; 2048];
    match call(&mut error) {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(error.as_ptr()) }.to_string_lossy().into_owned()),
    }
}

fn main() -> Result<(), String> {
    // The rows are 0.5 x (12 - 8) and -0.5 x (12 - 8).
    let (code_values, scale_values, x_values, mut y_values) = ([12u8; 64], [0.5f32, -0.5], [1f32; 32], [0f32; 2]);
    let codes = matrix(code_values.as_ptr(), UINT8, &[2, 32]);
    let scales = matrix(scale_values.as_ptr(), FLOAT32, &[2, 1]);
    let x = matrix(x_values.as_ptr(), FLOAT32, &[1, 32]);
    let y = matrix(y_values.as_mut_ptr(), FLOAT32, &[1, 2]);
    let source = Source { format: FORMAT_CODES, gptq_writer: 0, n: 2, k: 32, group_size: 32, codes: &codes, scales: &scales };
    let source = sized(source);
    let sources = [&source as *const _];
    let attrs = sized(WeightAttrs { sources: sources.as_ptr(), source_count: 1 });
    let (mut context, mut weight, mut plan) = (null_mut(), null_mut(), null_mut());
    let mut info = sized(PlanInfo::default());
    unsafe {
        check(|error| tw_context_create(&sized(CPU), &mut context, error))?;
        check(|error| tw_weight_create(context, &attrs, &mut weight, error))?;
        let tensors = sized(Tensors { x: &x, weight, dense_weight: null(), y: &y });
        check(|error| tw_linear_plan(context, null_mut(), &tensors, &mut plan, error))?;
        check(|error| tw_plan_get_info(plan, &mut info, error))?;
        let workspace_size = info.2.workspace_size;
        let mut workspace = vec![0u8; workspace_size as usize];
        let launch = sized(Launch { stream: null_mut(), workspace: workspace.as_mut_ptr(), workspace_size });
        check(|error| tw_linear_run(plan, &tensors, &launch, error))?;
        tw_plan_destroy(plan);
        tw_weight_destroy(weight);
        tw_context_destroy(context);
    }
    println!("{y_values:?}");
    Ok(())
}
