//! A 4-bit layer on the CPU, through the crate `tilewright-sys`. In src/rust, with the library's folder in both
//! TW_LIBRARY_DIR and LD_LIBRARY_PATH: cargo run --example layer

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use tilewright_sys::*;

const CPU: tw_device = tw_device { type_: TW_DEVICE_CPU as _, id: 0 };
const UINT8: tw_dtype = tw_dtype { code: TW_TYPE_UINT as _, bits: 8, lanes: 1 };
const FLOAT32: tw_dtype = tw_dtype { code: TW_TYPE_FLOAT as _, bits: 32, lanes: 1 };

fn matrix<T>(data: &mut [T], dtype: tw_dtype, shape: &'static [i64; 2]) -> tw_tensor {
    let data = data.as_mut_ptr().cast();
    tw_tensor { data, device: CPU, ndim: 2, dtype, shape: shape.as_ptr(), ..Default::default() }
}

fn check(call: impl FnOnce(&mut tw_error) -> tw_status) -> Result<(), String> {
    let mut error = tw_error::default();
    match call(&mut error) {
        TW_OK => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(error.message.as_ptr()) }.to_string_lossy().into_owned()),
    }
}

fn main() -> Result<(), String> {
    // The rows are 0.5 x (12 - 8) and -0.5 x (12 - 8).
    let (mut code_values, mut scale_values) = ([12u8; 64], [0.5f32, -0.5]);
    let (mut x_values, mut y_values) = ([1f32; 32], [0f32; 2]);
    let codes = matrix(&mut code_values, UINT8, &[2, 32]);
    let scales = matrix(&mut scale_values, FLOAT32, &[2, 1]);
    let x = matrix(&mut x_values, FLOAT32, &[1, 32]);
    let y = matrix(&mut y_values, FLOAT32, &[1, 2]);
    let source = sized!(tw_weight_source { format: TW_FORMAT_CODES as _, n: 2, k: 32, codes: &codes, scales: &scales });
    let sources = [&source as *const _];
    let attrs = sized!(tw_weight_attrs { sources: sources.as_ptr(), source_count: 1 });
    let (mut context, mut weight, mut plan) = (null_mut(), null_mut(), null_mut());
    let mut info = sized!(tw_plan_info {});
    unsafe {
        check(|error| tw_context_create(&sized!(tw_context_attrs { device: CPU }), &mut context, error))?;
        check(|error| tw_weight_create(context, &attrs, &mut weight, error))?;
        let tensors = sized!(tw_linear_tensors { x: &x, weight, y: &y });
        check(|error| tw_linear_plan(context, null(), &tensors, &mut plan, error))?;
        check(|error| tw_plan_get_info(plan, &mut info, error))?;
        let workspace_size = info.workspace_size;
        let mut workspace = vec![0u8; workspace_size as usize];
        let launch = sized!(tw_launch { workspace: workspace.as_mut_ptr().cast(), workspace_size });
        check(|error| tw_linear_run(plan, &tensors, &launch, error))?;
        tw_plan_destroy(plan);
        tw_weight_destroy(weight);
        tw_context_destroy(context);
    }
    println!("{y_values:?}");
    Ok(())
}
