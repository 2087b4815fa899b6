//! `export`: the files that will ship, and their manifest.

use anyhow::Result;

use super::{Context, Inputs, Job, Phase, Step, StepId, prepare, train};
use crate::export::{self, Manifest};
use crate::log;
use crate::recipe::{self, Artifact, Head};
use crate::store::{self, Digest, atomic};
use crate::task::Spec;

pub const BUNDLE: &str = "bundle";

pub struct Export<'a>(pub Artifact<'a>);

impl Export<'_> {
    fn reduce_range(&self) -> Option<bool> {
        (self.0.export == recipe::Export::OnnxInt8).then(|| self.0.reduce_range())
    }

    fn text_column(&self, context: &Context) -> Result<String> {
        Ok(context
            .read::<prepare::Report>(&Phase::Prepare.of(&self.0.model.task), prepare::REPORT)?
            .text_column)
    }
}

impl Step for Export<'_> {
    fn id(&self) -> StepId {
        Phase::Export.of(self.0)
    }

    fn needs(&self) -> Vec<StepId> {
        vec![Phase::Prepare.of(&self.0.model.task), Phase::Train.of(self.0.model_name)]
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let trained = Phase::Train.of(self.0.model_name);
        Ok(Inputs::new(1)
            .with("the trained model", context.digest(&trained, train::MODEL))
            .with("the base or its layers", context.digest(&trained, train::ORIGIN))
            .with("task", &self.0.model.task)
            .with("text", self.text_column(context)?)
            .with("decoding", self.0.model.decoding)
            .with("reduce_range", self.reduce_range()))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (artifact, trained, bundle) =
            (self.0, Phase::Train.of(self.0.model_name), job.folder.join(BUNDLE));
        let spec: Spec = context.read(&trained, train::SPEC)?;
        export::write(&artifact, &context.path(&trained, train::MODEL), spec.context, &bundle)?;
        let hashed = store::files_below(&bundle)?
            .into_iter()
            .map(|name| Ok((name.clone(), Digest::of_file(&bundle.join(name))?)));
        let manifest = Manifest {
            format_version: Manifest::VERSION,
            name: artifact.to_string(),
            task: artifact.model.task.clone(),
            kind: artifact.task.kind,
            head: artifact.model.head.unwrap_or(Head::Generate),
            export: artifact.export,
            reduce_range: self.reduce_range(),
            origin: context.read(&trained, train::ORIGIN)?,
            text_column: self.text_column(context)?,
            decoding: artifact.model.decoding,
            spec,
            model_file: export::model_file(artifact.export).into(),
            files: hashed.collect::<Result<_>>()?,
        };
        let size = bundle.join(&manifest.model_file).metadata()?.len() as f64 / f64::from(1 << 20);
        log::info(format_args!("export {artifact}: {}, {size:.1} MiB", manifest.model_file));
        atomic::write_json(&bundle.join(Manifest::FILE), &manifest)
    }
}
