//! All of prun's frameworks.

/// The frameworks, sorted by name. Listing them does not open any component.
pub fn frameworks() -> Vec<mca::Listing> {
    let mut all = vec![
        crate::cli::dialect::FRAMEWORK.listing(),
        super::farm::FRAMEWORK.listing(),
        super::restarts::FRAMEWORK.listing(),
        mca::pdl::FRAMEWORK.listing(),
        mca::pinstalldirs::FRAMEWORK.listing(),
        pfexec::FRAMEWORK.listing(),
        pmdl::FRAMEWORK.listing(),
        pnet::FRAMEWORK.listing(),
        pnet::pif::FRAMEWORK.listing(),
        daemon::psensor::FRAMEWORK.listing(),
        daemon::pstat::FRAMEWORK.listing(),
        crate::ui::plog::FRAMEWORK.listing(),
        ship::FRAMEWORK.listing(),
        rmaps::FRAMEWORK.listing(),
        rmaps::pgpu::FRAMEWORK.listing(),
    ];
    all.extend(pmix::frameworks());
    all.extend(prm::frameworks());
    all.sort_by_key(mca::Listing::name);
    all
}
