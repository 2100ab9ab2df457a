//! What the kernel's mlx5 headers say: the values of expressions, and the members of structures.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hw_defs::Layout;
use regex::Regex;

use crate::kernel::Kernel;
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

    let assembly = text_of(kernel_compiler(lab)?.args(["-S", "-o-", "-w"]).arg(file))?;

    let values = assembly.lines().filter_map(|line| line.trim().strip_prefix(MARK));
    let values = values.map(str::parse).collect::<Result<Vec<_>, _>>()?;
    ensure!(values.len() == expressions.len(), "the compiler dropped or repeated values");
    Ok(values)
}

/// A compiler that sees the guest kernel's headers, and no others.
pub(in crate::suites) fn kernel_compiler(lab: &Lab) -> Result<Command> {
    let (generated, common) = header_trees(lab)?;
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-std=gnu11", "-nostdinc", "-fno-pie", "-D__KERNEL__"]);
    cc.args(["-DKBUILD_MODNAME=\"lab\"", "-DCC_USING_FENTRY"]);
    for folder in ["arch/x86/include", "include"] {
        cc.arg("-I").arg(common.join(folder)).arg("-I").arg(common.join(folder).join("uapi"));
        let generated = generated.join(folder);
        for folder in [generated.join("generated"), generated.join("generated/uapi"), generated] {
            cc.arg("-I").arg(folder);
        }
    }
    cc.args(["-include", "linux/kconfig.h", "-include", "linux/compiler_types.h"]);
    Ok(cc)
}

/// The members of the `mlx5_ifc.h` structure that `layout` stands for, less the reserved ones.
pub(super) fn named_members(lab: &Lab, layout: &Layout) -> Result<Vec<String>> {
    let (file, tag) = layout.source.split_once(':').context("the layout has no source")?;
    let header = fs::read_to_string(header_trees(lab)?.1.join(file))?;
    let structure = Regex::new(&format!(r"(?ms)^struct {tag} \{{(.*?)^\}};"))?;
    let body = &structure.captures(&header).with_context(|| format!("{file} has no {tag}"))?[1];
    let member = Regex::new(r"(\w+)\s*(?:\[\w*\]\s*)*;")?;
    let names = Vec::from_iter(member.captures_iter(body).map(|found| found[1].to_owned()));
    ensure!(names.len() == body.matches(';').count(), "{tag} has a member of an unknown form");
    Ok(names.into_iter().filter(|name| !name.starts_with("reserved_at_")).collect())
}

/// The headers that the kernel's build generates, and those of its source.
fn header_trees(lab: &Lab) -> Result<(PathBuf, PathBuf)> {
    let release = &lab.kernel(Kernel::Stable)?.release;
    let headers = |name: &str| {
        lab.parts().file(&format!("usr/src/linux-headers-{name}"), "linux-headers-amd64")
    };
    Ok((headers(release)?, headers(&release.replace("-amd64", "-common"))?))
}
