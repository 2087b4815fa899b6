//! The public interface, on bundles that a release staged. It needs none of the crate's features.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use toolkit_runtime::{Error, Predictor};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/v1-more");
const CLASSIFIER: &str = "first-token.safetensors";

#[derive(Deserialize)]
struct Recorded {
    texts: Vec<String>,
    bundles: BTreeMap<String, Bundle>,
}

#[derive(Deserialize)]
struct Bundle {
    /// In the fixture.
    folder: PathBuf,
    /// One for each text.
    predictions: Vec<Value>,
}

impl Recorded {
    fn read() -> Self {
        serde_json::from_slice(&fs::read(Path::new(FIXTURE).join("answers.json")).unwrap()).unwrap()
    }

    fn native_bundles(&self) -> Vec<&str> {
        let names = self.bundles.keys().map(String::as_str);
        let names: Vec<&str> = names.filter(|name| name.ends_with(".safetensors")).collect();
        assert_eq!(names.len(), 4);
        names
    }

    fn folder(&self, name: &str) -> PathBuf {
        Path::new(FIXTURE).join(&self.bundles[name].folder)
    }

    /// These bundles have no folders within them.
    fn files(&self, name: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.folder(name)).unwrap().map(Result::unwrap);
        entries
            .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
            .collect()
    }

    #[track_caller]
    fn assert_predicts(&self, name: &str, mut predictor: Predictor) {
        for (text, recorded) in self.texts.iter().zip(&self.bundles[name].predictions) {
            let found = predictor.predict(text).unwrap().to_json(text);
            assert!(
                is_close(&found, recorded, 1e-3),
                "{name} gives {found} for {text:?}, and gave {recorded}"
            );
        }
    }
}

/// Equal, but for the last digits of scores.
fn is_close(found: &Value, recorded: &Value, tolerance: f64) -> bool {
    match (found, recorded) {
        (Value::Object(found), Value::Object(recorded)) if found.keys().eq(recorded.keys()) => {
            found.iter().all(|(key, value)| is_close(value, &recorded[key], tolerance))
        }
        (Value::Number(found), Value::Number(recorded)) => {
            (found.as_f64().unwrap() - recorded.as_f64().unwrap()).abs() <= tolerance
        }
        _ => found == recorded,
    }
}

/// The errors of loading these files from a folder, and from memory.
fn errors_of(files: BTreeMap<String, Vec<u8>>) -> [Error; 2] {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in &files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let from_folder = Predictor::open(folder.path(), 1).err().expect("the folder should be refused");
    let from_bytes = Predictor::from_bytes(files, 1).err().expect("the bytes should be refused");
    [from_folder, from_bytes]
}

#[test]
fn a_bundle_in_a_folder_predicts_as_it_did() {
    let recorded = Recorded::read();
    for name in recorded.native_bundles() {
        recorded.assert_predicts(name, Predictor::open(recorded.folder(name), 1).unwrap());
    }
}

#[test]
fn a_bundle_in_memory_predicts_as_it_did() {
    let recorded = Recorded::read();
    for name in recorded.native_bundles() {
        recorded.assert_predicts(name, Predictor::from_bytes(recorded.files(name), 1).unwrap());
    }
}

#[test]
fn a_predictor_moves_to_another_thread() {
    let recorded = Recorded::read();
    let predictor = Predictor::open(recorded.folder(CLASSIFIER), 1).unwrap();
    std::thread::spawn(move || recorded.assert_predicts(CLASSIFIER, predictor)).join().unwrap();
}

#[test]
fn a_changed_file_is_rejected() {
    for changed in ["model.safetensors", "tokenizer.json", "config.json"] {
        let mut files = Recorded::read().files(CLASSIFIER);
        *files.get_mut(changed).unwrap().last_mut().unwrap() ^= 1;
        for error in errors_of(files) {
            assert!(matches!(error, Error::Rejected(_)), "{error:?}");
            assert!(error.to_string().contains(changed), "{error}");
        }
    }
}

#[test]
fn a_missing_manifest_is_bad_input() {
    let mut files = Recorded::read().files(CLASSIFIER);
    files.remove("manifest.json");
    for error in errors_of(files) {
        assert!(matches!(error, Error::BadInput { .. }), "{error:?}");
    }
}

/// What was recorded is llama.cpp's, which rounds otherwise.
#[test]
fn the_native_engine_answers_a_gguf_bundle_as_llama_cpp_did() {
    let recorded = Recorded::read();
    let names: Vec<&String> = recorded.bundles.keys().filter(|name| name.contains(".gguf")).collect();
    assert_eq!(names.len(), 4);
    for name in names {
        let mut files = recorded.files(name);
        let mut manifest: Value = serde_json::from_slice(&files["manifest.json"]).unwrap();
        manifest["runtime"] = "native".into();
        files.insert("manifest.json".into(), manifest.to_string().into_bytes());
        let mut predictor = Predictor::from_bytes(files, 2).unwrap();
        let mut shared = predictor.share().unwrap();
        for (text, recorded) in recorded.texts.iter().zip(&recorded.bundles[name].predictions) {
            let found = predictor.predict(text).unwrap().to_json(text);
            assert!(
                is_close(&found, recorded, 0.01),
                "{name} gives {found} for {text:?}, and gave {recorded}"
            );
            assert!(is_close(&shared.predict(text).unwrap().to_json(text), &found, 1e-6));
        }
    }
}

#[cfg(not(feature = "llama"))]
#[test]
fn without_llama_cpp_a_gguf_bundle_runs_natively() {
    let predictor = Predictor::open(Recorded::read().folder("first-token.gguf-q8_0"), 1).unwrap();
    assert!(predictor.share().is_some());
}
