//! Steps in processes of their own: side by side on this machine, or as Slurm jobs.

pub mod job;
pub mod local;
pub mod sbatch;
pub mod slurm;
