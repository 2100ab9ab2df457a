//! Asks the C compiler what expressions over the kernel's mlx5 headers are worth.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::lab::Lab;
use crate::process::text_of;

const HEADERS: &[&str] = &["device", "driver", "doorbell", "cq", "eq", "qp"];
const MARK: &str = "#value $";

/// The value of each of `expressions`, all of which the compiler must be able to fold.
///
/// Kernel headers make no program, so the values are read from the assembly, as the kernel's own
/// build reads its structure offsets.
pub(super) fn evaluate(lab: &Lab, expressions: &[&str]) -> Result<Vec<i64>> {
    let include = |header| format!("#include <linux/mlx5/{header}.h>\n");
    let mut source: String = HEADERS.iter().map(include).collect();
    source += "void values(void);\nvoid values(void) {\n";
    for expression in expressions {
        source += &format!("asm volatile(\"#value %0\" :: \"i\"((long)({expression})));\n");
    }
    let file = lab.scratch().join("values.c");
    fs::write(&file, source + "}\n")?;

    let release = &lab.parts().release;
    let headers = |name: &str| {
        lab.parts().file(&format!("usr/src/linux-headers-{name}"), "linux-headers-amd64")
    };
    let (generated, common) = (headers(release)?, headers(&release.replace("-amd64", "-common"))?);
    let mut cc = Command::new("cc");
    cc.args(["-S", "-o-", "-O2", "-w", "-std=gnu11", "-nostdinc", "-fno-pie", "-D__KERNEL__"]);
    cc.args(["-DKBUILD_MODNAME=\"lab\"", "-DCC_USING_FENTRY"]);
    for folder in ["arch/x86/include", "include"] {
        cc.arg("-I").arg(common.join(folder)).arg("-I").arg(common.join(folder).join("uapi"));
        let generated = generated.join(folder);
        for folder in [generated.join("generated"), generated.join("generated/uapi"), generated] {
            cc.arg("-I").arg(folder);
        }
    }
    cc.args(["-include", "linux/kconfig.h", "-include", "linux/compiler_types.h"]);
    let assembly = text_of(cc.arg(file))?;

    let values = assembly.lines().filter_map(|line| line.trim().strip_prefix(MARK));
    let values = values.map(str::parse).collect::<Result<Vec<_>, _>>()?;
    ensure!(values.len() == expressions.len(), "the compiler dropped or repeated values");
    Ok(values)
}
