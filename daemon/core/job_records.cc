#include "daemon/core/job_records.h"

#include "daemon/ship/http.h"

namespace tracerd::core {

JobRecords::JobRecords(const runtime::Settings& settings)
    : archivist_(settings, [this](const v1::Incident& incident) {
        if (webhook_) webhook_->Post(incident);
        if (shipper_) shipper_->Wake();
      }) {
  const runtime::ShipSettings& ship = settings.ship;
  if (!ship.webhook.empty() || !ship.destination.empty()) ship::StartHttp();
  if (!ship.webhook.empty()) webhook_.emplace(ship);
  if (const auto file = archivist_.file(); file.ok() && !ship.destination.empty())
    shipper_.emplace(ship, *file);
}

runtime::FleetReadings JobRecords::Read() const {
  runtime::FleetReadings readings;
  archivist_.Read(readings);
  if (shipper_) shipper_->Read(readings);
  if (webhook_) webhook_->Read(readings);
  return readings;
}

}  // namespace tracerd::core
