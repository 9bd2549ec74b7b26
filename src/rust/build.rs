//! Links an installed libtilewright. TW_LIBRARY_DIR names its folder, if the linker does not search that.

fn main() {
    println!("cargo:rerun-if-env-changed=TW_LIBRARY_DIR");
    if let Ok(folder) = std::env::var("TW_LIBRARY_DIR") {
        println!("cargo:rustc-link-search=native={folder}");
    }
    println!("cargo:rustc-link-lib=dylib=tilewright");
}
