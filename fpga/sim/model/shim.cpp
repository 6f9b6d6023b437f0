// The C interface to the Verilated models. The pins mirror the structures in src/model.rs.

#include <cstdint>
#include <cstring>

#include "Vcores.h"
#include "Vengine.h"
#include "Vengine__Syms.h"

// Registers and memories start with random contents, so nothing can lean on zeros.
template <typename Top> struct Model {
    VerilatedContext context;
    Top top;

    explicit Model(int seed) : top(seeded(&context, seed)) {}

    static VerilatedContext *seeded(VerilatedContext *context, int seed) {
        context->randReset(2);
        context->randSeed(seed);
        context->threads(1);
        return context;
    }
};

struct Beat {
    uint8_t data[16];
    uint16_t keep;
    bool last, user;
};

struct EngineInputs {
    Beat frame;
    uint32_t write_data;
    uint16_t write_at, read_at;
    uint8_t write_strobes, dma_response;
    bool reset, frame_valid, pass_ready, write_address_valid, write_data_valid, response_ready;
    bool read_valid, value_ready, burst_ready, dma_ready, dma_response_valid;
};

struct EngineOutputs {
    Beat pass;
    uint8_t dma_data[16];
    uint64_t burst_at;
    uint32_t value;
    uint8_t burst_len, write_response, read_response;
    bool irq, frame_ready, pass_valid, write_address_ready, write_data_ready, response_valid;
    bool read_ready, value_valid, burst_valid, dma_valid, dma_last, dma_response_ready;
};

struct CoreInputs {
    uint8_t key[16], nonce[12], data[16];
    uint8_t blocks, op, data_len;
    bool reset, start, mask_start;
};

struct CoreOutputs {
    uint8_t plain[16], mask[16];
    bool ready, primed, done, authentic, mask_done;
};

extern "C" {

Model<Vengine> *engine_new(int seed) { return new Model<Vengine>(seed); }

void engine_free(Model<Vengine> *model) {
    Verilated::threadContextp(&model->context);
    delete model;
}

// One cycle. The outputs are those that the rising edge sees.
void engine_tick(Model<Vengine> *model, const EngineInputs *in, EngineOutputs *out) {
    Vengine &top = model->top;
    top.aresetn = !in->reset;
    top.s_axis_tvalid = in->frame_valid;
    memcpy(top.s_axis_tdata.data(), in->frame.data, 16);
    top.s_axis_tkeep = in->frame.keep;
    top.s_axis_tlast = in->frame.last;
    top.s_axis_tuser = in->frame.user;
    top.m_axis_tready = in->pass_ready;
    top.s_axil_awvalid = in->write_address_valid;
    top.s_axil_awaddr = in->write_at & 0xfff;
    top.s_axil_wvalid = in->write_data_valid;
    top.s_axil_wdata = in->write_data;
    top.s_axil_wstrb = in->write_strobes & 0xf;
    top.s_axil_bready = in->response_ready;
    top.s_axil_arvalid = in->read_valid;
    top.s_axil_araddr = in->read_at & 0xfff;
    top.s_axil_rready = in->value_ready;
    top.m_axi_awready = in->burst_ready;
    top.m_axi_wready = in->dma_ready;
    top.m_axi_bvalid = in->dma_response_valid;
    top.m_axi_bresp = in->dma_response & 3;
    top.aclk = 0;
    top.eval();

    out->irq = top.irq;
    out->frame_ready = top.s_axis_tready;
    out->pass_valid = top.m_axis_tvalid;
    memcpy(out->pass.data, top.m_axis_tdata.data(), 16);
    out->pass.keep = top.m_axis_tkeep;
    out->pass.last = top.m_axis_tlast;
    out->pass.user = top.m_axis_tuser;
    out->write_address_ready = top.s_axil_awready;
    out->write_data_ready = top.s_axil_wready;
    out->response_valid = top.s_axil_bvalid;
    out->write_response = top.s_axil_bresp;
    out->read_ready = top.s_axil_arready;
    out->value_valid = top.s_axil_rvalid;
    out->value = top.s_axil_rdata;
    out->read_response = top.s_axil_rresp;
    out->burst_valid = top.m_axi_awvalid;
    out->burst_at = top.m_axi_awaddr;
    out->burst_len = top.m_axi_awlen;
    out->dma_valid = top.m_axi_wvalid;
    memcpy(out->dma_data, top.m_axi_wdata.data(), 16);
    out->dma_last = top.m_axi_wlast;
    out->dma_response_ready = top.m_axi_bready;
    top.aclk = 1;
    top.eval();
}

// Searches every register and memory of the design.
bool engine_holds(const Model<Vengine> *model, const uint8_t *bytes, size_t len) {
    return memmem(model->top.rootp->vlSymsp, sizeof(Vengine__Syms), bytes, len);
}

Model<Vcores> *cores_new() { return new Model<Vcores>(1); }

void cores_free(Model<Vcores> *model) {
    Verilated::threadContextp(&model->context);
    delete model;
}

void cores_tick(Model<Vcores> *model, const CoreInputs *in, CoreOutputs *out) {
    Vcores &top = model->top;
    top.rst = in->reset;
    top.start = in->start;
    top.mask_start = in->mask_start;
    memcpy(top.key.data(), in->key, 16);
    memcpy(top.nonce.data(), in->nonce, 12);
    memcpy(top.data.data(), in->data, 16);
    top.blocks = in->blocks & 0x7f;
    top.op = in->op & 7;
    top.data_len = in->data_len & 0x1f;
    top.clk = 0;
    top.eval();

    memcpy(out->plain, top.plain.data(), 16);
    memcpy(out->mask, top.mask.data(), 16);
    out->ready = top.ready;
    out->primed = top.primed;
    out->done = top.done;
    out->authentic = top.authentic;
    out->mask_done = top.mask_done;
    top.clk = 1;
    top.eval();
}

}  // extern "C"
